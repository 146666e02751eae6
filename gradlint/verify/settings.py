"""The options that all ways in share."""

from collections.abc import Callable
from dataclasses import dataclass


class CannotRun(RuntimeError):
    """Nothing could be run; the message says why."""


@dataclass(frozen=True)
class Settings:
    device: str | None = None
    seed: int = 0
    allow: tuple[str, ...] = ()
    progress: Callable[[str], None] = lambda stage: None


@dataclass(frozen=True)
class Tolerances:
    """The step and tolerances of a check; the defaults are torch's."""

    eps: float = 1e-6
    atol: float = 1e-5
    rtol: float = 1e-3


DEFAULT = Tolerances()
