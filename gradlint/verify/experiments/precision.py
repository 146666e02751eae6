"""The finite differences that failed come out otherwise in float64."""

from gradlint.verify.lab.probe import Probe
from gradlint.verify.lab.sites import NOWHERE
from gradlint.verify.lab.tensors import dtype_name
from gradlint.verify.numerics.misses import differs_in, misses
from gradlint.verify.numerics.point import Point
from gradlint.verify.result import Cause
from gradlint.verify.settings import Tolerances


def explain(
    given: Probe, clean: Probe, tolerances: Tolerances, correct: bool, others_found: bool
) -> list[Cause]:
    if not given.narrow_inputs:
        return []
    name, dtype = given.narrow_inputs[0]
    message = f"`{name}` is {dtype_name(dtype)}"
    remedy = "build the inputs with dtype=torch.float64"
    if given.sandbox.modules:
        remedy += ", and call .double() on the module"
    if given.error is None:
        point = Point(given)
        missed = misses(point, tolerances)
        message += f", too coarse for eps={tolerances.eps:g}"
        if clean.dtype is None:
            remedy = "the code does not run in float64, so pass eps=1e-2 and atol=1e-3"
            return [NOWHERE.cause("precision", message, remedy)] if missed else []
        exact = Point(clean)
        overflows = exact.finite and not point.finite
        # fast_mode can fail by rounding that no single element shows.
        only_suspect = correct and not missed and not others_found
        if not (overflows or only_suspect or differs_in(exact, missed, tolerances)):
            return []
    if correct:
        message += "; in float64 the gradients agree"
    return [NOWHERE.cause("precision", message, remedy)]
