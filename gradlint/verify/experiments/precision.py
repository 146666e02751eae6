"""The finite differences that failed come out otherwise in float64."""

from gradlint.verify.lab.probe import Probe
from gradlint.verify.lab.sites import NOWHERE
from gradlint.verify.lab.tensors import dtype_name, is_narrow
from gradlint.verify.numerics.misses import differs_in, misses
from gradlint.verify.numerics.point import Point
from gradlint.verify.result import Cause
from gradlint.verify.settings import Tolerances


def explain(given: Probe, clean: Probe, tolerances: Tolerances, correct: bool) -> list[Cause]:
    given.activate()
    inputs = [v for v in given.variables if v.position is not None]
    narrow = [v for v in inputs if is_narrow(v.values.dtype)]
    if not narrow or clean is given:
        return []
    message = f"`{given.name_of(narrow[0])}` is {dtype_name(narrow[0].tensor.dtype)}"
    if given.error is None:
        point = Point(given)
        if point.finite and not differs_in(Point(clean), misses(point, tolerances), tolerances):
            return []
        message += f", too coarse for eps={tolerances.eps:g}"
    if correct:
        message += "; in float64 the gradients agree"
    remedy = "build the inputs with dtype=torch.float64"
    if given.sandbox.modules:
        remedy += ", and call .double() on the module"
    return [NOWHERE.cause("precision", message, remedy)]
