"""How files and places are named in output."""

import os
from pathlib import Path

from gradlint.engine.findings import Location
from gradlint.report.text import printable
from gradlint.sources.discovery import repository_root


def shown(path: str | Path) -> str:
    """Relative if it lies under the working folder."""
    return os.fspath(path).removeprefix(os.path.join(os.getcwd(), ""))


def in_repository(path: str) -> Path:
    """As a code host knows it: from the repository's root. Absolute if it lies outside."""
    here = Path.cwd()
    root, real = repository_root(here) or here, Path(os.path.realpath(path))
    return real.relative_to(root) if real.is_relative_to(root) else real


def position(location: Location) -> str:
    cell = f"cell {location.cell}:" if location.cell else ""
    return f"{cell}{location.line}:{location.column}"


def place(location: Location) -> str:
    return f"{printable(shown(location.path))}:{position(location)}"
