"""What the parent asks of the child, and how the child answers. Both sides import this."""

import json
import os
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Job:
    kind: Literal["script", "pytest", "expression"]
    targets: list[str]  # A script; pytest's targets; or a file and an expression.
    arguments: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    device: str | None = None
    seed: int = 0
    allow: list[str] = field(default_factory=list)

    @property
    def path(self) -> str:
        return os.path.abspath(self.targets[0].split("::")[0])


class Channel:
    """One JSON line for each event, written at once, so that a crash loses nothing."""

    def __init__(self, path: str) -> None:
        self.path = path

    def send(self, event: str, **fields: Any) -> None:
        with open(self.path, "a", encoding="ascii") as file:
            file.write(json.dumps({"event": event, **fields}) + "\n")
