"""What holds while a function's parameters keep their defaults."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax import order
from gradlint.analysis.torch.flow import made_by
from gradlint.analysis.trace.context import Context
from gradlint.analysis.trace.data import Data, usual_value
from gradlint.analysis.trace.events import Arm
from gradlint.analysis.trace.values import Value
from gradlint.sources.source import Source


def is_switched_off(context: Context) -> bool:
    """Whether code runs only for a caller who changes an option."""
    arms = (block for block in context.block.outwards() if type(block) is Arm)
    tests = ((usual_value(arm.branch.test), arm.index) for arm in arms)
    return any(test is not None and bool(test.value) == bool(index) for test, index in tests)


def is_the_cpu(device: Value | None) -> bool:
    """Whether it is a constructor's parameter that is the CPU unless another file says so."""
    if type(device) is not Data:
        return False
    source, node = made_by(device, frozenset(["device"])).site
    return type(node) is cst.Param and _spells_cpu(node.default) and not _is_given(source, node)


def _spells_cpu(node: cst.CSTNode | None) -> bool:
    return type(node) is cst.SimpleString and node.raw_value == "cpu"


def _is_given(source: Source, parameter: cst.Param) -> bool:
    """Whether its file may give a parameter anything but the CPU."""
    function = order.scope_of(source, parameter)
    if type(function) is not cst.FunctionDef or function.name.value != "__init__":
        return True
    cls = order.scope_of(source, function)
    if type(cls) is not cst.ClassDef:
        return True
    positional = syntax.positional_parameters(function)[1:]
    index = positional.index(parameter) if parameter in positional else None
    for name in syntax.variables(source.tree):
        if name.value != cls.name.value or name is cls.name:
            continue
        holder, outer, *_ = [*order.enclosing(source, name), None]
        if syntax.callee(outer) == "super":
            continue
        # An heir, or whatever is handed the class, may pass anything.
        if type(holder) is not cst.Call or any(arg.star for arg in holder.args):
            return True
        for place, arg in enumerate(holder.args):
            fills = arg.keyword.value == parameter.name.value if arg.keyword else place == index
            if fills and not _spells_cpu(arg.value):
                return True
    return False
