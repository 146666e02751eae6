"""Faults that leave a Function right by itself, and spoil its neighbours."""

import torch

from gradlint.verify.experiments.wrong_backward import alone, site_of_method
from gradlint.verify.lab.calls import Call
from gradlint.verify.lab.probe import Probe
from gradlint.verify.lab.tensors import joined, same
from gradlint.verify.numerics.point import Point
from gradlint.verify.result import Cause

_MOST_CALLS = 32


def explain(outer: Probe, calls: list[Call]) -> list[Cause]:
    found = {}
    for call in calls[:_MOST_CALLS]:
        name = call.function.__name__
        if call.overwrites_input:
            found[name] = site_of_method(call, "forward").cause(
                "wrong-backward",
                f"{name}.forward overwrites its input, and autograd is not told",
                "work on a copy, or return that input and call ctx.mark_dirty on it",
            )
        elif name not in found and _overwrites_gradient(outer, call):
            found[name] = site_of_method(call, "backward").cause(
                "wrong-backward",
                f"{name}.backward overwrites its incoming gradient, which other ops share",
                "use out-of-place ops, or clone the gradient first",
            )
        elif name not in found and _shares_state(outer, call, calls):
            found[name] = site_of_method(call, "backward").cause(
                "wrong-backward",
                f"{name}.backward gives another answer once {name} has been applied again",
                "keep what backward needs on ctx, not on the class or in a global",
            )
    return list(found.values())


def _overwrites_gradient(outer: Probe, call: Call) -> bool:
    with alone(outer, call.alone()) as probe:
        if probe.error is not None or not probe.variables:
            return False
        outputs = [output for output in probe.call() if output.requires_grad]
        incoming = [torch.rand_like(output) - 0.5 for output in outputs]
        before = [gradient.clone() for gradient in incoming]
        wanted = [variable.tensor for variable in probe.variables]
        torch.autograd.grad(outputs, wanted, incoming, allow_unused=True)
        return not all(map(same, before, incoming))


def _shares_state(outer: Probe, call: Call, calls: list[Call]) -> bool:
    others = [other for other in calls if other.function is call.function and other is not call]
    if not others:
        return False
    with alone(outer, call.alone()) as probe:
        if probe.error is not None:
            return False
        point, outputs, later = Point(probe), probe.call(), others[-1].alone()
        later.function(*later.inputs)
        after = probe.flat_backward(outputs, point.mix)
        return not same(joined(point.gradients), joined(after), 1e-6)
