"""Comparing every element of the Jacobian."""

import torch
from torch import Tensor

from gradlint.verify.lab.copies import Variable
from gradlint.verify.numerics import columns
from gradlint.verify.numerics.point import FULL, Comparison, Point
from gradlint.verify.settings import Tolerances

_ENOUGH = 24  # More kinks or undecided columns of one variable would not change the verdict.


def compare(point: Point, tolerances: Tolerances) -> Comparison:
    found = Comparison(FULL)
    blocks = point.analytic_blocks()
    scale = torch.cat(blocks, 1).nan_to_num(0, 0, 0).abs().amax(1)
    for variable, block, mixed in zip(point.probe.variables, blocks, point.gradients, strict=True):
        _compare_block(point, variable, block, mixed, scale, tolerances, found)
    return found


def _compare_block(
    point: Point,
    variable: Variable,
    block: Tensor,
    mixed: Tensor,
    scale: Tensor,
    tolerances: Tolerances,
    found: Comparison,
) -> None:
    def excess(index: int, step: float) -> float:
        """Above 1, the column needs a closer look."""
        left, right = point.sides(variable, variable.unit(index), step)
        numeric = (left + right) / 2
        allowed = tolerances.atol + tolerances.rtol * numeric.abs()
        # Two zeros prove nothing where the step is too small to move the output.
        blind = (numeric == 0) & (point.noise > step * tolerances.atol)
        single = ((block[:, index] - numeric).abs() / allowed + 2 * blind).max()
        together = (mixed[index] - numeric @ point.mix).abs() / (allowed @ point.mix.abs())
        worst = float(torch.maximum(single, together).nan_to_num(2, 2))
        # Kinks come last, so that they cannot use up the patience that a real fault needs.
        bent = ((right - left).abs() > allowed + 16 * point.noise / step).any()
        return min(worst, 1.5) if bent else worst

    excesses = [excess(index, tolerances.eps) for index in range(variable.size)]
    rows = torch.arange(point.size, device="cpu")
    wrong, open_ended, good_step = len(found.wrong), 0, None
    for index in sorted(range(variable.size), key=lambda index: -excesses[index]):
        if excesses[index] <= 1 or len(found.wrong) > wrong or open_ended >= _ENOUGH:
            return
        if good_step and block[:, index].any() and excess(index, good_step) <= 0.5:
            continue
        column = columns.Column(variable, index, rows, block[:, index], scale)
        step = columns.judge(point, column, tolerances, found)
        good_step = step or good_step
        open_ended += step is None
