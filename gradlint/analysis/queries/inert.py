"""Tensors that surely do not require grad, and why."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gradlint.analysis.queries import certainty, frozen
from gradlint.analysis.queries.loaders import is_progress_bar
from gradlint.analysis.torch import autograd, parameters, switches
from gradlint.analysis.torch.flow import KEEPS_VALUES, made_by, viewed
from gradlint.analysis.torch.shapes import index_parts
from gradlint.analysis.torch.tables import dtypes, layers, ops
from gradlint.analysis.torch.tables.namespaces import LOADERS
from gradlint.analysis.trace.conditions import Known
from gradlint.analysis.trace.context import MODULE_FORWARD
from gradlint.analysis.trace.data import ARRAY, GRADIENT, META, NUMBER, Data
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Application, Facts
from gradlint.analysis.trace.graph import consumers, first_version, lineage, reach
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import UNKNOWN, Const, Seq, Value

_HANDING_ON = ops.MOVES | ops.CASTS | {"move", "getitem", "attribute", "scale"}
_MAY_KEEP = _HANDING_ON | ops.DETACHING | ops.WRAPPERS | ops.CONSTRUCTORS | {"as_tensor", "asarray"}
_PARTS_OF_A_BATCH = (KEEPS_VALUES - ops.WRAPPERS - {"requires_grad"}) | {"getitem"}


class Inert(NamedTuple):
    """The steps that cut a graph on the way, and the freezes of the layers on it."""

    cuts: list[Data]
    freezes: list[tuple[Data, Event]]


def why_inert(
    facts: Facts,
    values: Iterable[Value],
    moment: Data,
    known: Known,
    within: Sequence[Application] = (),
    despite: Sequence[Data] = (),
) -> Inert | None:
    """Return why none of these values requires grad, or None if one may.

    They may belong to summaries, which are applied `within` one another at the moment.
    The `requires_grad_()` steps in `despite` are taken not to have run.
    """
    found = Inert([], [])
    actual: dict[Value, Value] = {k: v for call in within for k, v in call.actual.items()}
    # Another function may have marked what this run did not make.
    own = {each.context.block.root for each in (moment, *actual) if type(each) is Data}
    actual.update((mark, mark.operand) for mark in despite if mark.operand)
    marked = set(reach(despite, consumers))
    pending = list(values)
    seen: set[Value] = set()
    while pending:
        value = pending.pop()
        if value in seen or type(value) in (Const, Name):
            continue
        seen.add(value)
        before: Sequence[Value] | None = None
        if value in actual:
            before = [actual[value]]
        elif type(value) is Data and _is_plain(value):
            if any(each.flags & GRADIENT for each in value.inputs):
                found.cuts.append(value)
            before = ()
        elif type(value) is Data and value.context.block.root in own:
            is_live = value.requires_grad and value not in marked
            before = None if is_live else _rests_on(facts, value, moment, known, found)
        if before is None:
            return None
        pending += before
    # A hook may mark a frozen layer's output, or add to a tensor that is made for it.
    is_cut = found.cuts and not found.freezes
    return found if is_cut or not frozen.has_hooks(facts) else None


def _rests_on(
    facts: Facts, step: Data, moment: Data, known: Known, found: Inert
) -> Sequence[Value] | None:
    """Return the values on which a step's need of a gradient rests, or None if it may have one."""
    if step.context.role not in ("", MODULE_FORWARD):
        return None
    if step.op == "join":
        return (step.cases and list(autograd.parents(step, known))) or step.options
    if step.op == "escape":
        return step.inputs if step.requires_grad is False else None
    if step.op == "write_through" or (step.in_place and not step.context.records_graph):
        return step.inputs if step.context.records_graph else step.inputs[:1]
    if _base_may_gain_a_history(step):
        return None
    if step.op in ops.DETACHING or step.op == "requires_grad":
        found.cuts.append(step)
        return () if step.op in ops.DETACHING or step.requires_grad is False else None
    if step.op in ops.MAKERS:
        # A new tensor of values that carry a gradient is another rule's.
        is_rewrap = step.op not in ops.WRAPPERS and any(e.flags & GRADIENT for e in lineage(step))
        return () if step.requires_grad is False and not is_rewrap else None
    row = ops.ROWS.get(step.op)
    if (step.op in _HANDING_ON or (row is not None and row.view)) and not _copies(step):
        source = step.operand
        is_part = source and (step.op != "attribute" or made_by(source).op == "module")
        return [source] if source and is_part else None
    if step.context.no_grad:
        return _unrecorded(facts, step, found)
    if step.layer is not None and (step.op == "module" or autograd.weights_of(step)):
        is_summarised = step.context.block.root is not moment.context.block.root
        freeze = frozen.sure_freeze(facts, step.layer, moment if is_summarised else step)
        found.freezes.extend([(step, freeze)] if freeze else [])
        return None if freeze is None else () if step.op == "embedding" else step.arguments.values()
    return None if row is None or not step.arguments.complete else _operands(step, row)


def _base_may_gain_a_history(step: Data) -> bool:
    """A view does not show what a later change in place brings to its base."""
    made = first_version(step)
    base = None if made.op in ops.DETACHING else viewed(made)
    changes = certainty.versions(base) if base is not None and base.cell is not None else ()
    return any(
        each.in_place and each.flags & GRADIENT and each.context.records_graph for each in changes
    )


def _unrecorded(facts: Facts, step: Data, found: Inert) -> Sequence[Value] | None:
    switch = step.context.switch
    if switch is None or switch.kind not in (switches.NO_GRAD, switches.INFERENCE):
        return None
    # Unknown code may hand back a tensor that it had, but not if it works on a model's output.
    is_loss = step.op == "call" and any(
        each.op == "module" or each.layer for each in step.inputs if each.context.switch is switch
    )
    is_sure = switches.is_set_by_blocks(facts, enabled=False) and not _enables_inside(facts, step)
    if not (is_sure and (is_loss or is_new_tensor(step))):
        return None
    found.cuts.append(step)
    return ()


def is_new_tensor(step: Data) -> bool:
    """Whether a step gives memory of its own, rather than a tensor that it was handed."""
    row = ops.ROWS.get(step.op)
    if row is None:
        return step.op == "module" or step.op in layers.OPS
    return _copies(step) or not (row.view or step.op in _MAY_KEEP)


def _copies(step: Data) -> bool:
    """Whether an op that may hand on its operand does not, as it is written or called here."""
    if step.op == "getitem":
        return any(type(e) is Data and bool(e.rank) for e in index_parts(step.argument(1)))
    dtypes_seen = {step.dtype, step.operand.dtype} if step.operand else set()
    return step.in_place or (step.op in ops.CASTS and len(dtypes_seen - {None}) == 2)


def _enables_inside(facts: Facts, step: Data) -> bool:
    bodies = (call.body for call in facts.applications if call.site == step.site)
    return any(each.context.switch for body in bodies for each in body.operations)


def _operands(step: Data, row: ops.Op) -> list[Value]:
    if not row.differentiable:
        return []
    if any(
        type(each) is Seq and not (each.exact and each.items)
        for each in step.arguments.positional[:1]
    ):
        return [UNKNOWN]  # code that is not followed may fill the list
    operands = parameters.operands(step, row)
    if step.op in layers.TAKES_SCORES and step.op != "kl_div":
        # Labels and class weights are data, unless something says otherwise.
        return operands[:1] + [e for e in operands[1:] if type(e) is Data and e.flags & GRADIENT]
    return [*operands, *_beyond_the_row(step, row)] if operands else [UNKNOWN]


def _beyond_the_row(step: Data, row: ops.Op) -> list[Value]:
    """A row lists where samples had real floats: not complex input, nor each optional tensor."""
    is_complex = row.parameters[:1] == ("input",) and "input" not in row.operands
    is_complex = is_complex and not step.op.startswith("embedding")
    first = parameters.values_of(step, row, ["input"]) if is_complex else []
    # These take only the shape or the dtype of their other tensor.
    others = () if step.op.endswith("_as") else step.inputs
    return [*first, *(each for each in others if each.flags & GRADIENT)]


def _is_plain(step: Data) -> bool:
    """Whether it is a number, an index or a mask, or comes straight from a loader."""
    if step.kind in (NUMBER, META, ARRAY) or step.dtype in dtypes.DISCRETE:
        return True
    source = made_by(step, _PARTS_OF_A_BATCH)
    while source.op == "call" and source.operand and is_progress_bar(source.site):
        source = made_by(source.operand, _PARTS_OF_A_BATCH)
    return source.op in LOADERS and not step.flags & GRADIENT
