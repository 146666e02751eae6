"""Take some gradients on trust, so that the rest can still be checked.

In perturbed calls, an allowed Function moves just as its backward says it does, and an allowed
cut stands still.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gradlint.verify.experiments.graph_cut import owner_of
from gradlint.verify.lab.copies import as_leaf
from gradlint.verify.lab.cuts import Cuts
from gradlint.verify.lab.modes import Handler, each_function
from gradlint.verify.lab.probe import Probe
from gradlint.verify.lab.sites import Site
from gradlint.verify.lab.tensors import map_tensors, tensors_in


def apply(probe: Probe) -> list[str]:
    """Wrap the probe as `--allow` asks, and return the names that it used."""
    allowed = set(probe.sandbox.settings.allow)
    functions = {f for f in probe.survey.functions if f.__name__ in allowed}
    used = {function.__name__ for function in functions}
    if functions:
        probe.wrappers.append(_Linearised(functions))
    if allowed - used or any(map(_iterates_power, probe.sandbox.modules)):
        cuts = Cuts(probe)
        cuts.holds = lambda site: bool(_names(site) & allowed) or _iterates_power(site.layer)
        with probe.wrapped(cuts):
            probe.call()
        if any(map(cuts.holds, cuts.names)):
            probe.wrappers.append(cuts)
            used |= {name for site in cuts.names for name in _names(site) & allowed}
    return sorted(used)


def _names(site: Site) -> set[str]:
    return {site.function, owner_of(site)}


def _iterates_power(layer: torch.nn.Module | None) -> bool:
    """Spectral norm treats its singular vectors as constants, by design."""
    parts = [] if layer is None else [layer, *layer._forward_pre_hooks.values()]
    return any(type(part).__name__ in ("SpectralNorm", "_SpectralNorm") for part in parts)


class _Linearised:
    def __init__(self, functions: set[type]) -> None:
        self.functions = functions
        self._bases: dict[tuple[type, int], Any] = {}

    @contextlib.contextmanager
    def __call__(self, perturbed: bool) -> Iterator[None]:
        counts: Counter[type] = Counter()

        def handle(function: type, args: Any, kwargs: Any, proceed: Handler) -> Any:
            if function not in self.functions:
                return proceed(function, args, kwargs)
            counts[function] += 1
            key = function, counts[function]
            if not perturbed:
                self._bases[key] = map_tensors(as_leaf, args)
            if not perturbed or key not in self._bases:
                return proceed(function, args, kwargs)
            base = self._bases[key]
            result = proceed(function, map_tensors(Tensor.clone, base), kwargs)
            pairs = zip(tensors_in(base), tensors_in(args), strict=True)
            moves = [(old, (new - old).detach()) for old, new in pairs if old.requires_grad]
            return map_tensors(lambda output: output + _declared_change(output, moves), result)

        with each_function(handle):
            yield


def _declared_change(output: Tensor, moves: list[tuple[Tensor, Tensor]]) -> Tensor | int:
    """The Jacobian that backward describes, times the move of the inputs."""
    if not output.requires_grad:
        return 0

    def along(weights: Tensor) -> Any:
        inputs = [old for old, _ in moves]
        found = torch.autograd.grad(output, inputs, weights, True, True, allow_unused=True)
        pairs = zip(found, moves, strict=True)
        return sum((gradient * move).sum() for gradient, (_, move) in pairs if gradient is not None)

    weights = torch.zeros_like(output, requires_grad=True)
    try:
        return torch.autograd.grad(along(weights), weights)[0]
    except (RuntimeError, TypeError):  # Backward is not itself differentiable: ask row by row.
        rows = torch.eye(output.numel(), dtype=output.dtype, device=output.device)
        values = [float(along(row.view(output.shape))) for row in rows]
        return output.new_tensor(values).view(output.shape)
