"""Verify from Python."""

import sys
from collections.abc import Iterable
from typing import Any, Literal

from gradlint.verify.lab.sites import Site, absolute
from gradlint.verify.model_check import check_model
from gradlint.verify.result import Result
from gradlint.verify.settings import Settings

Device = Literal["cpu", "cuda", "both"]


def diagnose(
    fn: Any,
    inputs: Any,
    *,
    device: Device | None = None,
    seed: int = 0,
    allow: Iterable[str] = (),
) -> Result:
    """Check a Module, Function or function at `inputs`, a tensor or a tuple of arguments.

    This checks the gradients of inputs and parameters, that eval mode repeats, that float64 stays
    float64, and that float32 is finite where float64 is. With `device="both"` the worse of the
    two results is returned. Tensors, modules and random state are left as they were.
    """
    return _worst(fn, inputs, device, seed, allow)


def assert_gradients(
    fn: Any,
    inputs: Any,
    *,
    device: Device | None = None,
    seed: int = 0,
    allow: Iterable[str] = (),
) -> None:
    """Like `diagnose`, but raise an AssertionError with the explanation unless all holds."""
    __tracebackhide__ = True
    result = _worst(fn, inputs, device, seed, allow)
    if not result.ok:
        raise AssertionError(str(result))


def _worst(fn: Any, inputs: Any, device: str | None, seed: int, allow: Iterable[str]) -> Result:
    if not callable(fn):
        raise TypeError(f"fn must be a Module, a Function or a function, not {type(fn).__name__}")
    caller = sys._getframe(2)
    site = Site(absolute(caller.f_code.co_filename), caller.f_lineno)
    names = (allow,) if isinstance(allow, str) else tuple(allow)
    results = check_model(fn, inputs, site, Settings(device, seed, names))
    return max(reversed(results), key=lambda result: (result.gradient == "wrong", not result.ok))
