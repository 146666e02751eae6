"""Making a change in place go to a new tensor."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import overwritten, privacy
from gradlint.analysis.queries.overwritten import Overwrite
from gradlint.analysis.torch import promotion
from gradlint.analysis.torch.layers import spec_of
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.torch.tables.saving import IN_PLACE_FLAGS
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import reach
from gradlint.rules.repairs import editing, hooks
from gradlint.sources.edits import Edit, Fix

_OPERATORS = {
    cst.AddAssign: "+",
    cst.SubtractAssign: "-",
    cst.MultiplyAssign: "*",
    cst.DivideAssign: "/",
}


def rewrite(facts: Facts, found: list[Overwrite]) -> Fix | None:
    """`found` holds all that one change spoils."""
    fix = _rewrite(facts, found)
    is_shown = fix is not None and any(privacy.passes_a_module(facts, each) for each in found)
    return hooks.unless_hooked(facts, fix, found[0].write) if is_shown else fix


def _rewrite(facts: Facts, found: list[Overwrite]) -> Fix | None:
    write = found[0].write
    # Under `no_grad`, a new tensor would lose the graph.
    if write is not found[0].op or write.context.switch is not found[0].owner.context.switch:
        return None
    has_flag = write.op in IN_PLACE_FLAGS and not _is_a_method(write)
    name = _first_argument(write) if has_flag else _changed_name(write.site.node)
    if "out" in write.arguments.keywords or not all(
        privacy.is_private(facts, e, name) for e in found
    ):
        return None
    if has_flag:
        return editing.whole("work out of place", [_without_flag(facts, write)], safe=False)
    if write.site.source is not facts.source or not name:
        return None
    edits = _as_assignment(facts, write, name) or [_copy_first(facts, found, name)]
    return editing.whole("change a new tensor", edits, safe=False)


def _is_a_method(write: Data) -> bool:
    return write.layer is None and syntax.callee(write.site.node).endswith("_")


def _first_argument(write: Data) -> str:
    arguments = getattr(write.site.node, "args", ())
    return syntax.dotted(arguments[0].value) if arguments else ""


def _changed_name(node: cst.CSTNode) -> str:
    """Return `y` for `y += ...`, `y[i] = ...` and `y[i].mul_(...)`."""
    changed: cst.CSTNode | None = None
    if type(node) is cst.Call and type(node.func) is cst.Attribute:
        changed = node.func.value
    elif type(node) is cst.AugAssign:
        changed = node.target
    elif type(node) is cst.Assign and len(node.targets) == 1:
        changed = node.targets[0].target
    while type(changed) is cst.Subscript:
        changed = changed.value
    return changed.value if type(changed) is cst.Name and changed.value != "torch" else ""


def _without_flag(facts: Facts, write: Data) -> Edit | None:
    layer = write.layer
    spec = spec_of(layer) if layer else None
    call = editing.function_call(facts.source, layer.arguments if layer else write.arguments)
    if call is None or any(
        each.dropped for each in (layer.calls if layer else facts.runs_of(write))
    ):
        return None
    # A layer that is called at several places may be relied on to work in place at another.
    if layer is not None and len({each.site for each in layer.calls}) > 1:
        return None
    name, node = _first_argument(write), write.site.node
    if name and not overwritten.is_in_a_sequential(write):
        # The variable must not go on without the change.
        is_last = type(facts.parents[node]) is cst.Return
        if not (is_last or privacy.is_assigned_to(facts, node, name)):
            return None
    position = spec.parameters.index("inplace") if spec else IN_PLACE_FLAGS[write.op]
    flag = editing.argument(call, position, "inplace")
    is_literal = flag is not None and syntax.dotted(flag.value) == "True"
    return editing.replace(facts.source, flag.value, "False") if flag and is_literal else None


def _as_assignment(facts: Facts, write: Data, name: str) -> list[Edit | None]:
    node = write.site.node
    if type(node) is not cst.AugAssign or type(node.target) is not cst.Name:
        return []
    sign = _OPERATORS.get(type(node.operator))
    # In place, the result keeps its dtype whatever the other operand's.
    if sign is None or not all(map(_keeps_dtype, facts.runs_of(write))):
        return []
    source, value = facts.source, node.value
    head = Edit(source.span(node)[0], source.outer_span(value)[0], f"{name} = {name} {sign} ")
    if editing.is_atom(value) or isinstance(value, cst.BaseNumber):
        return [head]
    return [head._replace(text=f"{head.text}("), editing.insert(source.outer_span(value)[1], ")")]


def _keeps_dtype(write: Data) -> bool:
    other = write.argument(1)
    if other is None or type(other) is not Data or promotion.is_scalar(other):
        return other is not None and promotion.is_scalar(other)

    def before(step: Data) -> tuple[Data, ...]:
        return () if step.layer is not None or step is write.operand else step.inputs

    steps = list(reach([other], before))
    sources = (step for step in steps if not before(step) and not promotion.is_scalar(step))
    is_cast = any(step.op in ops.CASTS for step in steps)
    return not is_cast and all(
        step is write.operand
        or step.op == "argument"
        or (step.layer is not None and step.op not in ("buffer", "attribute", "setting"))
        for step in sources
    )


def _copy_first(facts: Facts, found: list[Overwrite], name: str) -> Edit | None:
    source = facts.source
    statement = privacy.statement_at(facts, found[0].write.site.node)
    inside = set(syntax.walk(statement))
    if type(facts.parents[statement]) is not cst.SimpleStatementLine:
        return None
    if any(
        site.node in inside
        for each in found
        for site in (each.saver.site, *each.saver.context.calls[len(each.write.context.calls) :])
    ):
        return None
    return editing.insert_lines_before(source, statement, [f"{name} = {name}.clone()"])
