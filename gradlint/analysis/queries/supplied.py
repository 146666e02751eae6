"""What a file's calls hand to a Module's forward, and where a callee's fault is reported."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import ordering
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch.modules import with_holders
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import Instance


def is_parameter(step: Data) -> bool:
    """Whether it stands for whatever a caller gives."""
    return step.op in ("argument", "unknown") and type(step.site.node) is cst.Param


def function_of(parameter: Data) -> cst.FunctionDef | cst.Lambda:
    function = order.scope_of(*parameter.site)
    assert isinstance(function, cst.FunctionDef | cst.Lambda)
    return function


def values_for(facts: Facts, parameter: Data) -> list[Data]:
    """Return what this file's calls of a Module give for one parameter of its forward."""
    owner = parameter.context.owner
    if parameter.op != "argument" or owner is None or not is_parameter(parameter):
        return []
    forward, node = function_of(parameter), parameter.site.node
    assert type(node) is cst.Param
    positional = syntax.positional_parameters(forward)[1:]
    index = positional.index(node) if node in positional else len(positional)
    calls = (c for c in facts.ops(["module"]) if c.layer is not None and c.layer.cls is owner.cls)
    given = (call.argument(index, node.name.value) for call in calls)
    return [value for value in given if type(value) is Data and value is not parameter]


def results_of(facts: Facts, call: Data) -> list[Data]:
    """Return what the forward of a Module that is called gives, if this file defines it."""
    cls = call.layer.cls if call.op == "module" and call.layer else None
    returns = facts.ops(["return"]) if cls else ()
    own = (step for step in returns if step.context.owner and step.context.owner.cls is cls)
    return [result for step in own for result in step.inputs]


def is_called_here(facts: Facts, parameter: Data) -> bool:
    """Whether the file's own calls, and not the run for all inputs, say what it holds."""
    return function_of(parameter) in facts.calls_of or bool(values_for(facts, parameter))


def place(facts: Facts, step: Data, cause: Data) -> Site | None:
    """Return where this file has to report a step, unless another file holds its cause as well."""
    if step.site.source is facts.source:
        return step.site
    is_ours = cause.site.source is facts.source
    if not is_ours and ordering.is_made_elsewhere_too(facts, cause.context.calls, step):
        return None
    return ordering.place_in_file(facts, step)


def runs_within(module: Instance | None, outer: Instance | None) -> bool:
    """Whether a Module is `outer`, or a part of it."""
    return module is not None and outer in with_holders(module)
