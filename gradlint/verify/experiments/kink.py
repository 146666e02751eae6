"""The slope breaks within a step of a failing element."""

import math

from gradlint.verify.lab.probe import Probe
from gradlint.verify.lab.sites import NOWHERE
from gradlint.verify.lab.tensors import peak
from gradlint.verify.lab.trace import Op, aligned, traced
from gradlint.verify.numerics.bends import find_bend, is_tie
from gradlint.verify.numerics.misses import Miss
from gradlint.verify.numerics.point import Element, Point
from gradlint.verify.result import Cause

_MOST_TRIED = 8
_REMEDY = "check at a point away from ties and corners, such as random input"


def explain(point: Point, found: list[Miss], correct: bool) -> list[Cause]:
    probe = point.probe
    finite = [miss for miss in found if math.isfinite(miss.right - miss.left)]
    finite.sort(key=lambda miss: -abs(miss.right - miss.left))
    ending = "; at a nearby point the gradients agree" if correct else ""
    causes = {}
    for miss in finite[:_MOST_TRIED]:
        element = miss.element
        direction = [(element.variable, element.variable.unit(element.column))]
        bend = find_bend(point, miss.row, direction, element.step)
        if bend is None:
            continue
        centre, width = bend
        op = _first_to_bend(probe, element, centre, width)
        who = probe.sandbox.describe(op.name, op.site.layer) if op else "the function"
        message = (
            f"{who} has a kink within eps={element.step:g}: {element.name(probe)} is "
            f"{miss.left + 0:.4g} from the left and {miss.right + 0:.4g} from the right{ending}"
        )
        remedy = _REMEDY + (", or use a smaller eps" if abs(centre) > 2e-6 else "")
        site = op.site if op else NOWHERE
        causes[site] = site.cause("kink", message, remedy)
    if not causes and correct:
        for miss in finite[:2]:
            if is_tie(probe, miss.element):
                message = f"{miss.element.name(probe)} is taken at a tie of equal values{ending}"
                return [NOWHERE.cause("kink", message, _REMEDY)]
    return list(causes.values())


def inner(probe: Probe, element: Element) -> list[Cause]:
    """Kinks that cancel in the output, as in relu(x) - relu(-x), still mislead autograd."""
    op = _first_to_bend(probe, element, 0.0, 1e-7)
    if op is None:
        return []
    message = (
        f"{probe.sandbox.describe(op.name, op.site.layer)} is exactly at a kink, "
        f"and at this point only, {element.describe(probe)}"
    )
    return [op.site.cause("kink", message, "if real inputs can land here, use a smooth formula")]


def _first_to_bend(probe: Probe, element: Element, centre: float, width: float) -> Op | None:
    unit = element.variable.unit(element.column)
    offsets = (centre - width, centre, centre + width)
    runs = [traced(probe, [(element.variable, unit * offset)]) for offset in offsets]
    for left, middle, right in aligned(*runs):
        before, after = middle.values - left.values, right.values - middle.values
        floor = 1e-3 * width + 50 * probe.epsilon * middle.values.abs()
        turn = (after - before).abs() - 0.05 * (after.abs() + before.abs()) - floor
        if peak(turn.clamp(min=0)) > 0:
            return middle
    return None
