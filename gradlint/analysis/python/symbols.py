"""Stand-ins for the arguments of a definition that is analysed without a call."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.python import following, joins
from gradlint.analysis.syntax.bindings import import_table
from gradlint.analysis.syntax.inspection import is_inspected
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.trace.data import FROM_INPUT, NUMBER, OPAQUE, SETTING, Data
from gradlint.analysis.trace.values import Const, Func, Map, Seq, Value, as_number

if TYPE_CHECKING:
    from gradlint.analysis.python.machine import Machine

_NUMBERS = ("int", "float", "bool")
_SIMPLE_DEFAULTS = (cst.Float, cst.Integer, cst.Name, cst.UnaryOperation, cst.BinaryOperation)

# What a parameter is taken for: the op of its symbol, and its flags.
Role = tuple[str, int]
ANYTHING: Role = ("unknown", 0)
A_SETTING: Role = ("setting", SETTING)
# Data, until something says otherwise.
AN_INPUT: Role = ("argument", FROM_INPUT)
# Data only if something says so.
MAYBE_AN_INPUT: Role = ("unknown", FROM_INPUT)


def parameters(
    m: Machine, func: Func, given: list[Value], role: Role = ANYTHING
) -> dict[str, Value]:
    """Bind the leading parameters to `given`, and the others to symbols."""
    declared = func.node.params
    positional = syntax.positional_parameters(func.node)
    bound = {p.name.value: value for p, value in zip(positional, given, strict=False)}
    for parameter in [*positional[len(given) :], *declared.kwonly_params]:
        data = symbol(m, func, parameter, role)
        bound[parameter.name.value] = _or_its_default(m, func, data) if role is A_SETTING else data
    if isinstance(declared.star_arg, cst.Param):
        item = symbol(m, func, declared.star_arg, role)
        bound[declared.star_arg.name.value] = Seq("tuple", (item,), exact=False)
    if declared.star_kwarg is not None:
        item = symbol(m, func, declared.star_kwarg, role)
        bound[declared.star_kwarg.name.value] = m.new_list(Map({}, (item,), exact=False))
    return bound


def _or_its_default(m: Machine, func: Func, setting: Data) -> Data:
    """After `act=nn.ReLU()`, `act` is that layer on one path, and anything on another."""
    parameter = setting.site.node
    assert type(parameter) is cst.Param
    if type(parameter.default) not in (cst.Name, cst.Attribute, cst.Call):
        return setting
    default = following.default_of(m, func, parameter)
    if func.owner is None or not m.library.is_a_part(default):
        return setting
    # A test of which it is would not be known to go with the path.
    if is_inspected(func.source, parameter.name.value, func.node, func.owner.node):
        return setting
    return joins.choice(m, [default, setting], setting.site)


def symbol(m: Machine, func: Func, parameter: cst.Param, role: Role) -> Data:
    annotation = syntax.dotted(parameter.annotation.annotation) if parameter.annotation else ""
    imported = import_table(func.source).get(annotation, annotation) if annotation else ""
    annotation = imported.rpartition(".")[2]
    op, flags = role
    data = m.derive(
        op, Site(func.source, parameter), kind=NUMBER if annotation in _NUMBERS else OPAQUE
    )
    data.flags = flags
    m.library.declared(data, annotation)
    if type(parameter.default) in _SIMPLE_DEFAULTS:
        default = following.default_of(m, func, parameter)
        if type(default) is Const and as_number(default) is not None:
            data.hint = default
    if data.kind == NUMBER or data.hint is not None:
        data.flags &= ~FROM_INPUT
    if annotation == "int" and (data.hint is None or type(data.hint.value) is int):
        data.dtype = "int64"
    return data
