"""An element that fails at the check's eps passes at another."""

import math

import torch

from gradlint.verify.lab.sites import NOWHERE
from gradlint.verify.numerics import columns
from gradlint.verify.numerics.bends import find_bend
from gradlint.verify.numerics.misses import Miss
from gradlint.verify.numerics.point import Point
from gradlint.verify.result import Cause
from gradlint.verify.settings import DEFAULT, Tolerances

_STEPS = (1e-6, 1e-5, 1e-7, 1e-4, 1e-8, 1e-3, 1e-9, 1e-2, 1e-10, 1e-1, 1e-12, 1e-14, 1.0, 1e2, 1e4)
_MOST_TRIED = 4


def explain(point: Point, found: list[Miss], tolerances: Tolerances) -> list[Cause]:
    noisiest = sorted(found, key=lambda miss: -float(point.noise[miss.row]))[:1]
    sample = dict.fromkeys(noisiest + found[:: len(found) // _MOST_TRIED + 1])
    smooth = [miss for miss in sample if _is_sound(point, miss) and not _bends(point, miss)]
    if not smooth:
        return _drowned(point, noisiest, tolerances)
    for limits in (tolerances, DEFAULT):
        passing = {step: [m for m in smooth if _passes(point, m, step, limits)] for step in _STEPS}
        step = max(passing, key=lambda step: len(passing[step]))
        if not passing[step]:
            continue
        element = passing[step][0].element
        why = "round-off" if step >= tolerances.eps else "curvature"
        message = (
            f"{why} at eps={tolerances.eps:g}: {element.describe(point.probe)}, "
            f"and they agree at eps={step:g}"
        )
        remedy = f"pass eps={step:g}"
        if limits != tolerances and limits is DEFAULT:
            message += " with torch's default tolerances"
            remedy += ", and leave atol and rtol at their defaults"
        return [NOWHERE.cause("step-size", message, remedy)]
    return []


def _drowned(point: Point, found: list[Miss], tolerances: Tolerances) -> list[Cause]:
    """No step helps where the output's last digit is worth more than the change it should show."""
    for miss in found:
        element = miss.element
        if float(point.noise[miss.row]) / tolerances.eps > abs(element.analytic) + 1:
            message = (
                f"round-off at eps={tolerances.eps:g}: {element.name(point.probe)} is lost "
                f"in an output of {float(point.values[miss.row]):.3g}"
            )
            return [NOWHERE.cause("step-size", message, "take the large offset out of the output")]
    return []


def _is_sound(point: Point, miss: Miss) -> bool:
    """The differences converge on autograd's value. A wrong one can match at some eps by luck."""
    element = miss.element
    rows, analytic = torch.tensor([miss.row]), point.values.new_tensor([element.analytic])
    column = columns.Column(element.variable, element.column, rows, analytic, analytic.abs())
    return columns.is_fine(point, column)


def _bends(point: Point, miss: Miss) -> bool:
    if not math.isfinite(miss.element.numeric):
        return False
    variable = miss.element.variable
    direction = [(variable, variable.unit(miss.element.column))]
    return find_bend(point, miss.row, direction, miss.element.step) is not None


def _passes(point: Point, miss: Miss, step: float, limits: Tolerances) -> bool:
    element = miss.element
    slope = point.slope(element.variable, element.variable.unit(element.column), step)
    numeric = float(slope[miss.row])
    if numeric == 0 and element.numeric != 0 and step < element.step:
        return False  # The step was lost to rounding.
    return abs(element.analytic - numeric) <= limits.atol + limits.rtol * abs(numeric)
