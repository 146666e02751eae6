"""Without the gradient hooks, the gradients agree."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch

from gradlint.verify.lab.modes import EachCall
from gradlint.verify.lab.probe import Probe
from gradlint.verify.lab.sites import NOWHERE, Site, absolute, current_site, is_users
from gradlint.verify.lab.tensors import joined, same
from gradlint.verify.numerics.point import Element, Point
from gradlint.verify.result import Cause


def explain(probe: Probe, element: Element) -> list[Cause]:
    point = Point(probe)
    sites: list[Site] = []

    def skip_hooks(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function is not torch.Tensor.register_hook:
            return function(*args, **kwargs)
        sites.append(current_site())
        return args[0].register_hook(lambda gradient: None)

    with _standing_hooks_removed(probe, sites):
        without = probe.flat_backward(probe.call(watch=EachCall(skip_hooks)), point.mix)
    if not sites or same(joined(without), joined(point.gradients), 1e-9):
        return []
    message = f"a gradient hook changes the gradient: {element.describe(probe)}"
    remedy = "if that is meant, leave the hook out of the check"
    return [site.cause("wrong-backward", message, remedy) for site in dict.fromkeys(sites)]


@contextlib.contextmanager
def _standing_hooks_removed(probe: Probe, sites: list[Site]) -> Iterator[None]:
    tables: list[Any] = [variable.tensor._backward_hooks for variable in probe.variables]
    for module in probe.sandbox.modules:
        tables += [module._backward_hooks, module._backward_pre_hooks]
    saved = [(table, dict(table)) for table in tables if table]
    for table, hooks in saved:
        sites += map(_definition, hooks.values())
        table.clear()
    try:
        yield
    finally:
        for table, hooks in saved:
            table.update(hooks)


def _definition(hook: Any) -> Site:
    code = getattr(inspect.unwrap(hook), "__code__", None)
    if code is None or not is_users(code.co_filename):
        return NOWHERE
    return Site(absolute(code.co_filename), code.co_firstlineno)
