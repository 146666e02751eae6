"""Which rule says what is known about the result of each op."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from gradlint.analysis.torch import (
    casts,
    descriptions,
    devices,
    factories,
    joint_results,
    unary_results,
)
from gradlint.analysis.torch.tables import dtypes, rows
from gradlint.analysis.torch.tables import ops as table
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.values import Value

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine

# A rule fills in the node, and may return another value to stand for the result.
Rule = Callable[["TorchMachine", Data], Value | None]


def complete(data: Data, op: table.Op) -> None:
    """Add the facts that follow from an op's row alone: device, history and range."""
    operand = data.operand
    if op.same_device or (len(op.operands) > 1 and not op.view):
        data.device = devices.where_they_meet(data, op)
    elif operand is not None:
        data.device = operand.place
    if data.requires_grad:
        is_new = op.view != rows.ITSELF
        data.has_history = is_new or (operand is not None and operand.has_history) or None
    if op.range and op.range != rows.PICKED and data.dtype not in dtypes.COMPLEX:
        data.range, data.range_origin = op.range, data


_COMBINING = [
    op.name
    for op in (*table.COMPUTING, *(table.ROWS[name] for name in table.WRITING))
    if op.floats in rows.FOLLOWING and op.results == "one" and op.differentiable
]


def _rules() -> dict[str, Rule]:
    # A later group overrides an earlier one.
    groups: list[tuple[Iterable[str], Rule]] = [
        (_COMBINING, joint_results.of_combination),
        ((*table.VIEWS, "getitem"), unary_results.of_view),
        (table.UNARY | table.FRACTIONAL_POOLS, unary_results.of_unary),
        (table.SELECTING | table.SORTING, unary_results.of_selection),
        (table.SPLITS, unary_results.of_split),
        (table.ARITHMETIC, joint_results.of_arithmetic),
        (table.CLAMPS, joint_results.of_clamp),
        (["where"], joint_results.of_where),
        (table.JOINING, joint_results.of_join),
        (table.ELEMENTWISE_LOSSES, joint_results.of_loss),
        (table.BOOLEAN, joint_results.of_boolean),
        (table.INDEXING, joint_results.of_indices),
        (table.BITWISE, joint_results.of_bitwise),
        (table.DETACHING, unary_results.of_detach),
        (table.TO_PYTHON, unary_results.of_conversion_to_python),
        (["requires_grad"], unary_results.of_requires_grad),
        (table.DESCRIPTIONS, descriptions.of_description),
        (table.COUNTS, descriptions.of_count),
        (table.QUESTIONS, descriptions.of_question),
        (["grad"], joint_results.of_grad),
        (table.MOVES, unary_results.of_move),
        (table.CASTS, casts.cast),
        (table.MAKERS, factories.make),
    ]
    return {name: rule for names, rule in groups for name in names}


RULES = _rules()
# The rules for makers, casts and moves settle device and history themselves.
COMPLETED = {
    name: table.ROWS[name]
    for name in RULES.keys() & table.ROWS.keys() - (table.MAKERS | table.CASTS | table.MOVES)
}
# Their leading arguments are tensors, never tuples.
TAKES_TENSORS = table.LIKE_FACTORIES.union(
    op.name for op in table.COMPUTING if op.name in RULES and "tensors" not in op.operands
) - {"where"}
