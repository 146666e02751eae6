"""Checking a module or function that has no test of its own."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from gradlint.verify.devices import results_on_devices
from gradlint.verify.diagnosis import guarded
from gradlint.verify.experiments import downcast, error, legacy_function, non_finite, randomness
from gradlint.verify.lab.probe import Probe
from gradlint.verify.lab.sandbox import Sandbox
from gradlint.verify.lab.sites import NOWHERE, Site
from gradlint.verify.lab.subject import Subject, as_inputs
from gradlint.verify.lab.tensors import (
    dtype_name,
    is_continuous,
    is_narrow,
    map_tensors,
    tensors_in,
)
from gradlint.verify.result import Cause, Outcome, Result
from gradlint.verify.settings import Settings
from gradlint.verify.verdict import Bench, Verdict, judge, judge_all_draws, prepare

_FOLLOW_DTYPE = "follow the input's dtype here (dtype=x.dtype), or register the tensor as a buffer"


def check_model(target: Any, inputs: Any, site: Site, settings: Settings) -> list[Result]:
    is_function = isinstance(target, type) and issubclass(target, torch.autograd.Function)
    function: Callable[..., Any] = target.apply if is_function else target
    inputs = as_inputs(inputs)
    if not any(tensor.requires_grad for tensor in tensors_in(inputs)):
        inputs = map_tensors(lambda t: t.detach().requires_grad_(is_continuous(t)), inputs)
    subject = Subject(function, inputs)

    def run(device: str | None) -> tuple[Outcome, Verdict]:
        verdict = guarded(lambda: _check(subject, settings, device))
        if any(cause.kind in ("error", "legacy-function") for cause in verdict.causes):
            return "raised", verdict
        held = verdict.gradient == "correct" and not verdict.causes
        return "passed" if held else "failed", verdict

    _initialise_lazy_layers(subject)
    return results_on_devices(subject, site, settings, run)


def _initialise_lazy_layers(subject: Subject) -> None:
    module = subject.function
    if isinstance(module, nn.Module) and any(map(nn.parameter.is_lazy, module.parameters())):
        with contextlib.suppress(Exception), torch.no_grad():  # The check reports the error.
            module(*map_tensors(Tensor.clone, subject.inputs))


def _check(subject: Subject, settings: Settings, device: str | None) -> Verdict:
    with Sandbox(subject, settings, device) as sandbox:
        Probe(sandbox, torch.float64)  # Finds the modules.
        sandbox.set_training(False)
        settings.progress("gradients in eval mode")
        bench = prepare(sandbox)
        if (raised := bench.clean.error) is not None:
            raised = Probe(sandbox).error or raised
            return Verdict(causes=legacy_function.explain(raised) or [error.cause_of(raised)])
        verdict = judge_all_draws(bench)
        settings.progress("repeatability and dtypes")
        verdict.causes += randomness.explain(bench.clean, bench.pinned)
        verdict.causes += _keeps_float64(sandbox, bench)
        if all(cause.kind != "non-finite" for cause in verdict.causes):
            single = Probe(sandbox, torch.float32)
            verdict.causes += [] if single.error else non_finite.explain(single, bench.clean)
        if verdict.gradient == "correct" and sandbox.modules:
            settings.progress("gradients in training mode")
            return _with_training_mode(sandbox, bench, verdict)
        return verdict


def _keeps_float64(sandbox: Sandbox, bench: Bench) -> list[Cause]:
    """As after `.double()`, which does not reach a module's plain tensor attributes."""
    plain = {
        id(tensor)
        for module in sandbox.modules
        for name, value in vars(module).items()
        if name not in ("_parameters", "_buffers", "_flat_weights")
        for tensor in tensors_in(value)
        if not isinstance(tensor, nn.Parameter)
    }
    probe = bench.double
    if plain:
        probe = Probe(sandbox, torch.float64, keep=lambda tensor: id(tensor) in plain)
    if probe.error is not None:
        cause = error.cause_of(probe.error, _FOLLOW_DTYPE)
        return [replace(cause, message=f"in float64, {cause.message}")]
    found = downcast.causes(probe, downcast.find(probe) if plain else bench.downcasts)
    narrow = [output.dtype for output in probe.outputs if is_narrow(output.dtype)]
    if narrow and not found:
        message = f"float64 goes in and {dtype_name(narrow[0])} comes out"
        return [NOWHERE.cause("downcast", message, _FOLLOW_DTYPE)]
    return found


def _with_training_mode(sandbox: Sandbox, in_eval: Bench, verdict: Verdict) -> Verdict:
    """Gradients are used in training mode, so a branch that only runs there is checked too."""
    sandbox.set_training(True)
    bench = prepare(sandbox, quick=True)
    if bench.clean.error is not None:
        verdict.notes.append(f"training mode was not checked: {error.quote(bench.clean.error)}")
    elif bench.clean.survey.path != in_eval.clean.survey.path:
        training = judge(bench, quick=True)
        if training.gradient != "correct":
            verdict.gradient = training.gradient
            verdict.causes += training.causes
            verdict.notes += ["in eval mode the gradient is correct; this is about training mode"]
            verdict.notes += training.notes
    return verdict
