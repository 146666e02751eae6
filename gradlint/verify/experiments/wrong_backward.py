"""Check each custom Function alone, on the arguments that it really got."""

import contextlib
import dis
import inspect
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import torch

from gradlint.verify.experiments import patterns, randomness
from gradlint.verify.lab.calls import Call, recording
from gradlint.verify.lab.probe import Probe
from gradlint.verify.lab.sandbox import Sandbox
from gradlint.verify.lab.sites import Site, absolute, is_users
from gradlint.verify.lab.subject import Subject, second_order
from gradlint.verify.numerics.compare import compare, settle
from gradlint.verify.numerics.point import Point
from gradlint.verify.result import Cause
from gradlint.verify.settings import DEFAULT, Tolerances

_CALLS_OF_ONE = 8
_FAINT = 1e-2


def calls_of(probe: Probe) -> list[Call]:
    """The calls that the gradient passes through, but for those the user allows."""
    if not probe.survey.functions:
        return []
    calls: list[Call] = []
    mix = Point(probe).mix
    probe.backward(probe.call(watch=recording(calls)), mix)
    allowed = probe.sandbox.settings.allow
    return [call for call in calls if call.used and call.function.__name__ not in allowed]


def explain(probe: Probe, calls: list[Call]) -> list[Cause]:
    blamed: dict[type, Cause] = {}
    tried: Counter[type] = Counter()
    for call in calls:
        tried[call.function] += 1
        if call.function in blamed or tried[call.function] > _CALLS_OF_ONE:
            continue
        cause = _blame(probe, call, call.alone())
        if cause is not None:
            blamed[call.function] = cause
    return list(blamed.values())


def is_faint(probe: Probe, magnitude: float) -> bool:
    """Gradients so small that atol would let a wrong one pass, and they do differ."""
    if not probe.survey.functions or not 1e-13 < magnitude < _FAINT:
        return False
    return bool(compare(probe, _scaled(magnitude)).wrong)


def _scaled(magnitude: float) -> Tolerances:
    return replace(DEFAULT, atol=DEFAULT.atol * magnitude / _FAINT)


@contextlib.contextmanager
def alone(outer: Probe, subject: Subject) -> Iterator[Probe]:
    outer.rewind()
    with Sandbox(subject, outer.sandbox.settings) as sandbox:
        probe = Probe(sandbox, widen=outer.widen)
        # What forward reads behind autograd's back is a cut, not a fault of backward.
        probe.variables = [v for v in probe.variables if v.position is not None]
        probe.epsilon = max(probe.epsilon, outer.epsilon)
        yield probe


def _blame(outer: Probe, call: Call, subject: Subject) -> Cause | None:
    with alone(outer, subject) as probe:
        if probe.error is not None or not randomness.pin(probe):
            return None
        found = settle(probe)
        if found.agrees and 1e-13 < found.magnitude < _FAINT:
            found = settle(probe, _scaled(found.magnitude))
        if found.wrong:
            element = max(found.wrong, key=lambda e: abs(e.analytic - e.numeric))
            with probe.moved(found.at):
                pattern = patterns.find(probe, element)
            return _cause(call, probe, element.variable.position, element.describe(probe), pattern)
        outputs = probe.outputs
    if subject.order < outer.subject.order:
        return _blame(outer, call, second_order(subject, outputs, outer.sandbox.settings.seed))
    return None


def _cause(
    call: Call, probe: Probe, position: int | None, evidence: str, pattern: patterns.Pattern
) -> Cause:
    name = call.function.__name__
    message = f"{name}.backward is wrong for `{probe.subject.name_of(position or 0)}`"
    remedy = pattern.remedy
    if probe.subject.order == 2:
        message = f"{name}.backward is right, but its own derivative is wrong"
        remedy = (
            "compute it with torch ops from the saved inputs and outputs, not from intermediates"
        )
    elif pattern.text:
        message += f" ({pattern.text})"
    if pattern.may_be_meant and probe.subject.order == 1:
        remedy = f"if that is meant, pass --allow {name}; otherwise, {remedy}"
    site = site_of_method(call, "backward")
    return site.cause("wrong-backward", f"{message}: {evidence}", remedy, pattern.picture)


def site_of_method(call: Call, name: str) -> Site:
    """The method's last `return`; for a generated Function, the line that called it."""
    method = getattr(call.function, name)
    if method is torch.autograd.Function.backward:
        method = call.function.vjp
    code = getattr(inspect.unwrap(method), "__code__", None)
    if code is None or not is_users(code.co_filename):
        return call.site
    returns = [i.offset for i in dis.get_instructions(code) if i.opname.startswith("RETURN_")]
    spans = code.co_lines()
    lines = [line for start, end, line in spans if line and any(start <= r < end for r in returns)]
    return Site(absolute(code.co_filename), max(lines, default=code.co_firstlineno))
