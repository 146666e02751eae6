"""For a check of forward-mode AD: each Function's jvp against its backward."""

import torch
from torch.autograd import forward_ad

from gradlint.verify.experiments import wrong_backward
from gradlint.verify.lab.probe import Probe
from gradlint.verify.lab.tensors import flat, joined, map_tensors, tensors_in
from gradlint.verify.numerics.point import Point
from gradlint.verify.result import Cause
from gradlint.verify.settings import DEFAULT


def explain(outer: Probe) -> list[Cause]:
    """Backward has been shown correct, so a jvp that disagrees with it is wrong."""
    found = {}
    for call in wrong_backward.calls_of(outer):
        with wrong_backward.alone(outer, call.alone()) as probe:
            both = _projections(probe) if probe.error is None else None
        if both and abs(both[0] - both[1]) > DEFAULT.atol + DEFAULT.rtol * abs(both[1]):
            name = call.function.__name__
            found[name] = wrong_backward.site_of_method(call, "jvp").cause(
                "wrong-backward",
                f"{name}.jvp is wrong: along a random direction it gives {both[0]:.6g}, "
                f"where backward and finite differences give {both[1]:.6g}",
                "derive jvp again from forward",
            )
    return list(found.values())


def _projections(probe: Probe) -> tuple[float, float] | None:
    point = Point(probe)
    if any(variable.tensor.is_complex() for variable in probe.variables):
        return None
    tangents = {id(v.tensor): probe.weights(v.size) for v in probe.variables}

    def dual(tensor: torch.Tensor) -> object:
        if id(tensor) not in tangents:
            return tensor
        return forward_ad.make_dual(
            tensor.detach(), tangents[id(tensor)].view_as(tensor).to(tensor)
        )

    probe.rewind()
    probe.sandbox.rewind_generators()
    try:
        with forward_ad.dual_level():
            outputs = tensors_in(probe.subject.function(*map_tensors(dual, probe.inputs)))
            pairs = map(forward_ad.unpack_dual, outputs)
            pushed = joined([flat(value * 0 if slope is None else slope) for value, slope in pairs])
    except (RuntimeError, NotImplementedError):  # It has no jvp; the check's own error says so.
        return None
    return float(pushed @ point.mix), float(joined(point.gradients) @ joined([*tangents.values()]))
