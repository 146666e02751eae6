"""Perturbing one tensor moves another that shares its memory; apart, the gradients agree."""

from collections import Counter

from gradlint.verify.lab.probe import Probe
from gradlint.verify.lab.sites import NOWHERE
from gradlint.verify.lab.tensors import storage_of
from gradlint.verify.numerics.compare import settle
from gradlint.verify.numerics.point import Element
from gradlint.verify.result import Cause


def explain(probe: Probe, element: Element) -> list[Cause]:
    held = probe.sandbox.held
    users = Counter(storage_of(each.data) for each in held.values())
    own = held.get(id(element.variable.tensor))
    if own is None or users[storage_of(own.data)] < 2:
        return []
    apart = Probe(probe.sandbox, probe.dtype, widen=probe.widen, separate=True)
    if apart.error is not None or not settle(apart).agrees:
        return []
    message = (
        f"`{probe.name_of(element.variable)}` shares memory with a tensor outside its graph, "
        "which the check moves too; with separate copies the gradients agree"
    )
    return [NOWHERE.cause("graph-cut", message, "make that tensor with .detach().clone()")]
