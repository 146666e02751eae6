"""Applying one torch operation, in any of its spellings."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradlint.analysis.torch import aliasing, inference, mismatches, results, versions
from gradlint.analysis.torch.saving import in_place_flag
from gradlint.analysis.torch.tables import dtypes
from gradlint.analysis.torch.tables.ops import DROPOUTS, FILLING, ROWS, SYNONYMS, VIEWS
from gradlint.analysis.torch.tables.saving import IN_PLACE_FLAGS
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.data import (
    ARRAY,
    GRADIENT,
    INPUT,
    MODE,
    OPAQUE,
    PLACED,
    TENSOR,
    TYPED,
    Data,
    alternatives,
    current,
)
from gradlint.analysis.trace.graph import first_version
from gradlint.analysis.trace.values import Instance, Value, as_text, is_constant

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine

# They change what autograd knows about a tensor, not its values.
_MARKING = ("requires_grad", "detach")
_PARTS = VIEWS | {"getitem"}


def apply(m: TorchMachine, name: str, arguments: Arguments, layer: Instance | None = None) -> Value:
    """`name` ends in an underscore for the form that works in place."""
    in_place = name[-1:] == "_" and name[-2:] != "__"
    op = name[:-1] if in_place else name
    op = SYNONYMS.get(op, op)
    data = m.make(op, OPAQUE, arguments)
    data.layer = layer
    infer = inference.RULES.get(op)
    keywords = arguments.keywords
    in_place = in_place or (op in IN_PLACE_FLAGS and is_constant(in_place_flag(data), True))
    target = data.operand if in_place or is_constant(keywords.get("inplace"), True) else None
    if "out" in keywords and type(out := current(keywords["out"])) is Data:
        target = out
    if target is not None:
        _in_place(m, data, target, infer if op in _MARKING else None)
        m.training_steps += not m.deep and _needs_a_deep_run(data, target)
        return data
    result = data if infer is None else infer(m, data) or data
    if data.kind == TENSOR and (row := inference.COMPLETED.get(data.op)) is not None:
        inference.complete(data, row)
    if data.rank is not None and mismatches.of(data):
        data.rank = data.shape = None  # it raises
    settle(data)
    return result


def _needs_a_deep_run(write: Data, target: Data) -> bool:
    """Whether a write can be judged only by looking into a Module."""
    if not write.context.records_graph or aliasing.written_by(write) is None:
        return False
    # A dict's item, or an activation, which seldom follows another.
    is_item = write.op == "setitem" and as_text(write.argument(1)) is not None
    if is_item or (write.op in IN_PLACE_FLAGS and write.op not in DROPOUTS):
        return False
    made = first_version(target)
    while made.op in _PARTS and made.operand is not None:
        made = first_version(made.operand)
    if made.op == "attribute":
        return type(made.detail) is tuple and made.detail[0] in ("weight", "bias")
    if not write.context.in_module_forward:
        return False
    if any(type(each) is Data and _saves_its_result(each) for each in alternatives(made)):
        return True
    return any(step.op == "module" and step.layer for step in (target, *target.users))


def _saves_its_result(step: Data) -> bool:
    row = ROWS.get(step.op)
    return bool(row and "result" in row.saves and step.flags & GRADIENT and not step.in_place)


def settle(data: Data) -> None:
    """Make the flags agree with the dtype and with the graph that is recorded."""
    if data.kind == TENSOR:
        data.flags &= ~MODE  # it marks flags and rates, not everything after a dropout
    if data.dtype in dtypes.DISCRETE and data.origin is data:
        data.flags &= ~(TYPED | GRADIENT)
    elif data.requires_grad:
        data.flags |= GRADIENT
    elif not data.context.records_graph:
        data.flags &= ~GRADIENT


def _in_place(m: TorchMachine, data: Data, target: Data, mark: inference.Rule | None) -> None:
    data.kind = target.kind
    if mark is not None:
        mark(m, data)
        data.take_range(target)
    else:
        inferred = results.requires_grad(data, data.arguments.values())
        data.requires_grad = target.requires_grad or inferred
        if target.requires_grad is None and not inferred:
            data.requires_grad = None
        data.flags |= target.flags & GRADIENT
    if data.op in FILLING and len(data.inputs) == 1:
        data.flags &= ~INPUT
    data.resemble(target)
    data.device = target.place
    if mark is None and data.context.records_graph:
        data.has_history = data.requires_grad or None
    elif data.op != "detach" and target.leaf is not None:
        data.has_history = not target.leaf
    if data.op in versions.RESHAPING or "out" in data.arguments.keywords:
        data.rank = data.shape = None
    if target.dtype is not None or target.kind in (TENSOR, ARRAY):
        data.flags = data.flags & ~(TYPED | PLACED) | target.flags & (TYPED | PLACED)
    settle(data)
    if mark is None and not data.context.records_graph:
        data.flags |= target.flags & GRADIENT  # it keeps the history that it had
    versions.change_in_place(m, target, data, values=mark is None)
