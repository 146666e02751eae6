"""Is the gradient right, once precision, randomness and kinks are out of the way?"""

from dataclasses import dataclass, field

import torch

from gradlint.verify.experiments import (
    allowances,
    downcast,
    graph_cut,
    hooks,
    kink,
    non_finite,
    randomness,
    shared_memory,
    side_effects,
    wrong_backward,
)
from gradlint.verify.lab.cuts import Cuts
from gradlint.verify.lab.probe import Probe
from gradlint.verify.lab.sandbox import Sandbox
from gradlint.verify.lab.tensors import is_narrow, joined, peak, same
from gradlint.verify.numerics.compare import compare, jitter, settle
from gradlint.verify.numerics.point import FULL, Comparison, Point
from gradlint.verify.result import Cause, Gradient

_REDRAWS = 6
_CHEAP = 500  # Op launches in one call.


@dataclass
class Verdict:
    gradient: Gradient = "unknown"
    causes: list[Cause] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    method: str | None = None


@dataclass
class Bench:
    """`double` has inputs and modules in float64; `clean` is the most precise way that runs."""

    double: Probe
    clean: Probe
    downcasts: list[downcast.Downcast] = field(default_factory=list)
    pinned: bool = True


def prepare(sandbox: Sandbox, quick: bool = False) -> Bench:
    double = Probe(sandbox, torch.float64)
    bench = Bench(double, double)
    if double.error is not None:
        for dtype, widen in ((torch.float64, True), (None, False)):
            bench.clean = Probe(sandbox, dtype, widen=widen)
            if bench.clean.error is None:
                break
        else:
            return Bench(double, double)
    if quick and not bench.clean.survey.narrows:
        return bench
    bench.pinned = randomness.pin(bench.clean)
    if not bench.pinned or bench.clean.dtype is None:
        return bench
    _skip_empty_draws(bench.clean)
    bench.downcasts = left = downcast.find(bench.clean)
    if left and not bench.clean.widen:
        wide = Probe(sandbox, torch.float64, widen=True)
        if _can_stand_in(wide, double):
            bench.clean, left = wide, downcast.find(wide)
    for probe, found in ((double, bench.downcasts), (bench.clean, left)):
        probe.epsilon = max([probe.epsilon, *(torch.finfo(each.dtype).eps for each in found)])
    return bench


def _skip_empty_draws(probe: Probe) -> None:
    """A draw that drops every value shows nothing."""
    for _ in range(_REDRAWS if probe.survey.draws else 0):
        if probe.values().any() or not probe.sandbox.redraw():
            return


def _can_stand_in(wide: Probe, double: Probe) -> bool:
    try:
        values = wide.values()
        wide.gradients(values)
    except Exception:  # Some of the code insists on its own dtype.
        return False
    return double.survey.draws or same(double.values(), values, 0.05)


def judge(bench: Bench, quick: bool = False) -> Verdict:
    probe = bench.clean
    if not probe.outputs or not probe.variables:
        what = "no input or parameter requires grad" if probe.outputs else "it returns no floats"
        return Verdict(notes=[f"there is no gradient to check: {what}"])
    found = settle(probe, quick=quick) if bench.pinned else Comparison(FULL, finite=False)
    if not found.agrees and quick:
        bench.pinned = randomness.pin(probe)
        found = settle(probe)
    if not bench.pinned:
        blamed = wrong_backward.explain(probe, wrong_backward.calls_of(probe))
        note = "calls could not be made to repeat, so finite differences say nothing"
        return Verdict("wrong" if blamed else "unknown", blamed, [note])
    verdict = Verdict(method=found.method)
    if not found.agrees:
        verdict.notes += [f"the gradient of {n} is taken on trust" for n in allowances.apply(probe)]
        found = settle(probe) if probe.wrappers else found
    if found.agrees:
        faint = wrong_backward.is_faint(probe, found.magnitude)
        if faint:
            verdict.causes = wrong_backward.explain(probe, wrong_backward.calls_of(probe))
        verdict.gradient = "wrong" if verdict.causes else "correct"
        return verdict
    with probe.moved(found.at):
        if found.wrong:
            _explain_mismatch(probe, found, verdict)
        else:
            _explain_doubt(probe, found, verdict)
    if not found.finite:
        verdict.causes += non_finite.explain(probe, probe)
    return verdict


def judge_all_draws(bench: Bench, quick: bool = False) -> Verdict:
    """One draw can drop the very branch that is wrong."""
    verdict = judge(bench, quick)
    sandbox = bench.clean.sandbox
    if verdict.gradient != "correct":
        return verdict
    if blamed := _wrong_as_given(bench.clean):
        return Verdict("wrong", blamed, ["in float64 that backward is correct"], verdict.method)
    if quick and not bench.clean.survey.draws:
        return verdict
    first_draw = sandbox.pinned
    for _ in range(_REDRAWS if bench.clean.survey.work < _CHEAP else 1):
        before = bench.clean.values()
        if not sandbox.redraw():
            break
        again = prepare(sandbox, quick=True)
        if again.clean.error is None and not same(before, again.clean.values()):
            other = judge(again, quick=True)
            if other.gradient == "wrong":
                return other
    sandbox.pinned = first_draw + sandbox.pinned[len(first_draw) :]
    return verdict


def _wrong_as_given(clean: Probe) -> list[Cause]:
    """A Function may have one backward for float64, and another for the dtype in real use."""
    narrow = any(is_narrow(held.data.dtype) for held in clean.sandbox.held.values())
    if not clean.survey.functions or clean.dtype is None or not (narrow or clean.narrow_inputs):
        return []
    given = Probe(clean.sandbox)
    if given.error is not None:
        return []
    point = Point(clean)
    if same(joined(point.gradients), joined(given.gradients(point.mix)), 0.03):
        return []
    return wrong_backward.explain(given, wrong_backward.calls_of(given))


def _explain_mismatch(probe: Probe, found: Comparison, verdict: Verdict) -> None:
    element = found.wrong[0]
    cuts = graph_cut.find(probe, found.wrong)
    verdict.causes += graph_cut.causes(probe, cuts, element)
    calls = []
    if not cuts or not _agrees_with_cuts_held(probe):
        calls = wrong_backward.calls_of(probe)
        verdict.causes += wrong_backward.explain(probe, calls) + hooks.explain(probe, element)
    verdict.causes = verdict.causes or side_effects.explain(probe, calls)
    if not verdict.causes and (shared := shared_memory.explain(probe, element)):
        verdict.causes = shared
        return
    verdict.causes = verdict.causes or graph_cut.missing(probe, element)
    if verdict.causes:
        verdict.gradient = "wrong"
        return
    with probe.moved(jitter(probe)):
        only_here = compare(probe).agrees
    if only_here and (inner := kink.inner(probe, element)):
        verdict.causes = inner
    elif only_here or calls or probe.survey.has_foreign_ops:
        verdict.gradient = "wrong"
        where = (
            "at this point, though not nearby" if only_here else "though no Function fails alone"
        )
        verdict.notes.append(f"{where}, {element.describe(probe)}")
    else:
        verdict.notes.append(f"{element.describe(probe)}, yet only torch's own ops are involved")
        if any("linalg" in op.__name__ for op in probe.survey.ops):
            verdict.notes.append("cholesky and eigh assume a symmetric input; pass (a + a.mT) / 2")


def _agrees_with_cuts_held(probe: Probe) -> bool:
    with probe.wrapped(Cuts(probe)):
        return settle(probe, quick=True).agrees


def _explain_doubt(probe: Probe, found: Comparison, verdict: Verdict) -> None:
    verdict.causes = wrong_backward.explain(probe, wrong_backward.calls_of(probe))
    if verdict.causes:
        verdict.gradient = "wrong"
    elif found.broken:
        verdict.gradient = "wrong"
        verdict.notes.append(found.broken[0].describe(probe))
    elif found.kinks:
        verdict.notes.append(
            f"{found.kinks[0].name(probe)} is at a kink; nearby points do not decide"
        )
    elif found.undecided:
        size = peak(probe.values())
        verdict.notes.append(
            f"finite differences do not converge for {found.undecided[0].name(probe)} "
            f"(the outputs reach {size:.3g})"
        )
