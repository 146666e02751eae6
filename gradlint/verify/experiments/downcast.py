"""A value that depends on the inputs drops below float64 on its way to the output."""

from dataclasses import dataclass

import torch

from gradlint.verify.lab.probe import Probe
from gradlint.verify.lab.sites import Site
from gradlint.verify.lab.tensors import dtype_name, is_narrow, same
from gradlint.verify.lab.trace import Op, aligned, traced
from gradlint.verify.numerics.compare import jitter
from gradlint.verify.result import Cause


@dataclass(frozen=True)
class Downcast:
    operation: str
    site: Site
    dtype: torch.dtype


def find(probe: Probe) -> list[Downcast]:
    """Run at two points. What differs depends on the inputs, even by way of Python or NumPy."""
    if probe.error is not None or not probe.survey.may_downcast:
        return []
    found: dict[Site, Downcast] = {}
    runs = [traced(probe, jitter(probe, 1e-2)) for _ in range(2)]
    wide_inputs = all(
        not is_narrow(v.values.dtype) for v in probe.variables if v.position is not None
    )
    for first, second in aligned(*runs):
        if first.dtype is None or same(first.values, second.values):
            continue
        dtype = _dropped_to(first, second, wide_inputs)
        if dtype is not None:
            found.setdefault(first.site, Downcast(first.name, first.site, dtype))
    return list(found.values())


def _dropped_to(op: Op, again: Op, wide_inputs: bool) -> torch.dtype | None:
    assert op.dtype is not None
    from_wide = any(not is_narrow(dtype) for dtype in op.input_dtypes)
    from_python = op.name.startswith(("tensor(", "full", "scalar_tensor"))
    if is_narrow(op.dtype):
        return op.dtype if from_wide or (from_python and wide_inputs) else None
    values = torch.cat([op.values, again.values])
    # Whole numbers and halves fit float32 by nature; anything else has been through it.
    fits = same(values.float().double(), values) and not same(values.half().double(), values)
    return torch.float32 if from_python and fits else None


def causes(probe: Probe, downcasts: list[Downcast]) -> list[Cause]:
    return [
        each.site.cause(
            "downcast",
            f"{probe.sandbox.describe(each.operation, each.site.layer)} "
            f"drops float64 to {dtype_name(each.dtype)}",
            "keep the input's dtype here: dtype=x.dtype, x.new_tensor(...), or a buffer",
        )
        for each in downcasts
    ]
