"""Reading and setting the state of random generators."""

import gc
import pickle
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Generator:
    name: str
    get: Callable[[], Any]
    set: Callable[[Any], Any]

    def fingerprint(self) -> object:
        state = self.get()
        return state.tolist() if isinstance(state, torch.Tensor) else pickle.dumps(state)


def of_torch(generator: torch.Generator) -> Generator:
    return Generator("torch", generator.get_state, generator.set_state)


def global_generators() -> list[Generator]:
    found = [of_torch(torch.default_generator)]
    if torch.cuda.is_initialized():
        found += map(of_torch, torch.cuda.default_generators)
    found.append(Generator("Python's `random`", random.getstate, random.setstate))
    if numpy := sys.modules.get("numpy.random"):
        found.append(Generator("`numpy.random`", lambda: _state_of(numpy), numpy.set_state))
    return found


def _state_of(numpy: Any) -> Any:
    state = numpy.get_state(legacy=False)
    if "key" in state["state"]:  # NumPy reads a list back many times faster than its own array.
        state["state"]["key"] = state["state"]["key"].tolist()
    return state


def private_generators() -> list[Generator]:
    """Every generator object of NumPy or Python in the process. Slow: it walks the heap."""
    numpy = sys.modules.get("numpy.random")
    found = []
    for candidate in gc.get_objects():
        kind = type(candidate)  # isinstance would wake lazy proxies.
        if kind is random.Random:
            found.append(Generator("a `random.Random`", candidate.getstate, candidate.setstate))
        elif numpy and issubclass(kind, numpy.RandomState):
            found.append(Generator("a NumPy generator", candidate.get_state, candidate.set_state))
        elif numpy and issubclass(kind, numpy.Generator):
            found.append(_of_numpy(candidate.bit_generator))
    return found


def _of_numpy(bits: Any) -> Generator:
    return Generator("a NumPy generator", lambda: bits.state, lambda s: setattr(bits, "state", s))


def seed_all(seed: int) -> None:
    torch.manual_seed(seed)  # Every CUDA device too.
    random.seed(seed)
    try:
        import numpy
    except ImportError:
        return
    numpy.random.seed(seed % 2**32)
