"""What kind of slip a wrong backward looks like, and a picture of where it shows."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gradlint.verify.lab.copies import Variable
from gradlint.verify.lab.probe import Probe
from gradlint.verify.lab.tensors import peak, same
from gradlint.verify.numerics.point import Element, Point
from gradlint.verify.settings import DEFAULT

_CLOSE = 1e-3
_MOST_CELLS = 12
_SAMPLES = 4


@dataclass(frozen=True)
class Pattern:
    text: str = ""
    remedy: str = "derive that gradient again from forward"
    may_be_meant: bool = False
    picture: str = ""


def find(probe: Probe, element: Element) -> Pattern:
    point, variable = Point(probe), element.variable
    number = probe.variables.index(variable)
    step = max(element.step, 1e-7)
    if point.is_small:
        analytic = point.analytic_blocks()[number]
        numeric = point.numeric_block(variable, step)
        picture = _picture(analytic, numeric, probe.name_of(variable))
    else:
        directions = [probe.weights(variable.size) for _ in range(_SAMPLES)]
        analytic = torch.stack([point.gradients[number] @ d for d in directions])
        numeric = torch.stack([point.slope(variable, d, step) @ point.mix for d in directions])
        picture = ""
    pattern = (
        _of_incoming(point, number)
        or _of_values(point, variable, analytic, numeric)
        or (_of_layout(point, variable, analytic, numeric, step) if point.is_small else None)
    )
    return replace(pattern or Pattern(), picture=picture)


def _of_incoming(point: Point, number: int) -> Pattern | None:
    gradient = point.gradients[number]
    other = point.probe.gradients(point.mix * -3)[number]
    if peak(gradient) and same(gradient, other, 1e-9):
        return Pattern("the incoming gradient is ignored", "multiply by the incoming gradient")
    if not same(gradient * -3, other, _CLOSE):
        text = "it is not linear in the incoming gradient, as with clipping"
        return Pattern(text, "use the incoming gradient only as a factor", may_be_meant=True)
    return None


def _of_values(
    point: Point, variable: Variable, analytic: Tensor, numeric: Tensor
) -> Pattern | None:
    gradient = point.gradients[point.probe.variables.index(variable)]
    if not peak(analytic):
        return Pattern("it gives None or zero", "return this input's gradient")
    if peak(numeric) < DEFAULT.atol:
        text = "forward is flat here: this looks like a straight-through estimator"
        return Pattern(text, "return zero", may_be_meant=True)
    factor = float((analytic * numeric).sum() / numeric.square().sum())
    if same(analytic, factor * numeric, _CLOSE):
        if factor < 0 and same(point.values, variable.base.reshape(-1).double().cpu()):
            text = f"forward is the identity and backward scales by {factor:.4g}: "
            return Pattern(text + "this looks like gradient reversal", "pass it on as is", True)
        if abs(factor + 1) < _CLOSE:
            return Pattern("the sign is flipped", "negate it")
        return Pattern(f"off by a constant factor of {factor:.4g}", f"divide it by {factor:.4g}")
    if same(gradient, point.mix):
        text = "the incoming gradient is passed on unchanged, like a straight-through estimator"
        return Pattern(text, "multiply by the derivative of forward", may_be_meant=True)
    return None


def _of_layout(
    point: Point, variable: Variable, analytic: Tensor, numeric: Tensor, step: float
) -> Pattern | None:
    rearranged = [numeric.T]
    if variable.values.ndim >= 2:
        rearranged.append(numeric.view(-1, *variable.values.shape).mT.flatten(1))
    if any(same(analytic, candidate, _CLOSE) for candidate in rearranged):
        return Pattern("it is transposed", "add or remove a transpose")
    for other in point.probe.variables:
        alike = other is not variable and other.size == variable.size
        if alike and same(analytic, point.numeric_block(other, step), _CLOSE):
            text = f"it is the gradient of `{point.probe.name_of(other)}`"
            return Pattern(text, "return the gradients in the order of forward's arguments")
    return None


def _picture(analytic: Tensor, numeric: Tensor, name: str) -> str:
    differs = ~((analytic - numeric).abs() <= DEFAULT.atol + DEFAULT.rtol * numeric.abs())
    if not differs.any():
        return ""
    grades = torch.where(differs, 2.0, (numeric.abs() > DEFAULT.atol).float())
    block = [math.ceil(size / _MOST_CELLS) for size in grades.shape]
    cells = torch.max_pool2d(grades[None], block, ceil_mode=True)[0].int().tolist()
    legend = f"outputs down, `{name}` across: X differs, o agrees, . both zero"
    legend += f" (a cell is {block[0]}x{block[1]} elements)" if max(block) > 1 else ""
    return "\n".join([legend, *(" ".join(".oX"[cell] for cell in row) for row in cells)])
