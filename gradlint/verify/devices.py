"""Running a diagnosis on the devices that were asked for."""

from collections.abc import Callable
from dataclasses import replace

import torch

from gradlint.verify.diagnosis import guarded
from gradlint.verify.experiments import device_mismatch
from gradlint.verify.lab.probe import Probe
from gradlint.verify.lab.sandbox import Sandbox
from gradlint.verify.lab.sites import Site
from gradlint.verify.lab.subject import Subject
from gradlint.verify.lab.tensors import same, tensors_in
from gradlint.verify.result import Outcome, Result
from gradlint.verify.settings import CannotRun, Settings
from gradlint.verify.verdict import Verdict


def devices_for(choice: str | None) -> list[str | None]:
    """None stands for wherever the user's code put its tensors."""
    if choice not in (None, "cpu", "cuda", "both"):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'both', not {choice!r}")
    if choice in ("cuda", "both"):
        if not torch.cuda.is_available():
            why = "finds no CUDA device" if torch.version.cuda else "was built without CUDA"
            raise CannotRun(f"CUDA was asked for, but torch {torch.__version__} {why}")
        torch.cuda.init()  # Its generators exist from here on, and can be pinned.
    return ["cpu", "cuda"] if choice == "both" else [choice]


def results_on_devices(
    subject: Subject,
    site: Site,
    settings: Settings,
    run: Callable[[str | None], tuple[Outcome, Verdict]],
) -> list[Result]:
    results = []
    for device in devices_for(settings.device):
        outcome, verdict = run(device)
        results.append(_result(site, device or _device_of(subject), outcome, verdict))
    if len(results) == 2 and all(result.check != "raised" for result in results):
        compared = guarded(lambda: _compare(subject, settings))
        extra = _result(site, "cuda", "failed", compared)
        results[1].causes += extra.causes
        results[1].notes += extra.notes
        if extra.causes:
            results[1].check = "failed"
    return results


def _device_of(subject: Subject) -> str:
    return min({t.device.type for t in tensors_in(subject.inputs)} - {"cpu"}, default="cpu")


def _result(site: Site, device: str, outcome: Outcome, verdict: Verdict) -> Result:
    path, line = site.path or "<unknown>", site.line or 1
    causes = [c if c.path else replace(c, path=path, line=line) for c in verdict.causes]
    unique = list(dict.fromkeys(causes))
    return Result(
        path, line, device, outcome, verdict.gradient, unique, verdict.method, verdict.notes
    )


def _compare(subject: Subject, settings: Settings) -> Verdict:
    """In float64, and then as given, since each dtype has kernels of its own."""
    with Sandbox(subject, settings) as sandbox:
        for dtype in (torch.float64, None):
            cpu, cuda = (Probe(sandbox, dtype, device=device) for device in ("cpu", "cuda"))
            if cpu.error or cuda.error:
                continue
            if cpu.survey.draws and not same(cpu.values(), cpu.values(keep_generators=True)):
                return Verdict(
                    notes=["the devices draw other random numbers, so were not compared"]
                )
            if causes := device_mismatch.explain(cpu, cuda):
                return Verdict(causes=causes)
    return Verdict()
