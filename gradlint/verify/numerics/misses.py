"""Where a plain finite difference, with the user's own step and tolerances, misses autograd."""

from dataclasses import dataclass

from torch import Tensor

from gradlint.verify.lab.copies import Variable
from gradlint.verify.numerics.point import Element, Point
from gradlint.verify.numerics.projection import Projection
from gradlint.verify.settings import Tolerances

_MOST_PROJECTED = 3


@dataclass(frozen=True)
class Miss:
    element: Element
    row: int
    left: float
    right: float


def misses(point: Point, tolerances: Tolerances) -> list[Miss]:
    """For each failing column, the elements that miss, turn and round the most."""
    variables = point.probe.variables
    if not variables or not point.size:
        return []
    inputs = [v for v in variables if v.position is not None]  # The user's check moves no others.
    if point.is_small:
        blocks = dict(zip(variables, point.analytic_blocks(), strict=True))
        return [
            miss
            for variable in inputs
            for column in range(variable.size)
            for miss in _in_column(point, variable, column, blocks[variable][:, column], tolerances)
        ]
    found = []
    for variable in inputs[:_MOST_PROJECTED]:
        element = Projection(point, variable).worst_element(tolerances.eps)
        analytic = point.slope(variable, variable.unit(element.column), tolerances.eps)
        analytic[element.row] = element.analytic
        found += _in_column(point, variable, element.column, analytic, tolerances)
    return found


def _in_column(
    point: Point, variable: Variable, column: int, analytic: Tensor, tolerances: Tolerances
) -> list[Miss]:
    left, right = point.sides(variable, variable.unit(column), tolerances.eps)
    numeric = (left + right) / 2
    distance = (analytic - numeric).abs()
    passing = distance <= tolerances.atol + tolerances.rtol * numeric.abs()
    passing |= ~analytic.isfinite()
    if passing.all():
        return []
    scores = (distance, (right - left).abs(), point.noise)
    rows = {int(score.nan_to_num(0).masked_fill(passing, -1).argmax()) for score in scores}
    return [
        Miss(
            Element(variable, column, r, float(analytic[r]), float(numeric[r]), tolerances.eps),
            r,
            float(left[r]),
            float(right[r]),
        )
        for r in sorted(rows)
    ]


def differs_in(other: Point, found: list[Miss], tolerances: Tolerances) -> bool:
    """Whether another way of running the function changes any of these finite differences."""
    twins = {v.position: v for v in reversed(other.probe.variables)}
    for miss in found[:: len(found) // 32 + 1]:
        element = miss.element
        same_tensor = (v for v in other.probe.variables if v.tensor is element.variable.tensor)
        twin = next(same_tensor, twins.get(element.variable.position))
        if twin is None or twin.size != element.variable.size or miss.row >= other.size:
            continue
        numeric = float(other.slope(twin, twin.unit(element.column), tolerances.eps)[miss.row])
        if abs(numeric - element.numeric) > tolerances.atol + tolerances.rtol * abs(numeric):
            return True
    return False
