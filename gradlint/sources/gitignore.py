"""Git's ignore files.

A pattern speaks only of the entry that it matches, never of what lies below: `!*/` lets a walk into
every folder, and says nothing of the files there.
"""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

_WITHOUT_TRAILING_SPACES = re.compile(rb"((?:\\.|[^\\])*?) *", re.DOTALL)
# A bracket that is never closed, or a backslash at the end, makes a pattern that matches nothing.
_WELL_FORMED = re.compile(rb"(?:\\.|\[(?=.*\])|[^\\\[])+", re.DOTALL)


class _Pattern(NamedTuple):
    matches: Callable[[bytes], object]
    ignores: bool
    only_folders: bool
    # With a slash it is matched against the path, without one against the name.
    anchored: bool


class IgnoreFile(NamedTuple):
    folder: Path
    patterns: list[_Pattern]

    def verdict(self, path: Path, is_folder: bool) -> bool | None:
        """Whether the last pattern that matches ignores the entry; None if there is none."""
        relative = os.fsencode(path.relative_to(self.folder).as_posix())
        name = relative.rpartition(b"/")[2]
        for matches, ignores, only_folders, anchored in reversed(self.patterns):
            if (is_folder or not only_folders) and matches(relative if anchored else name):
                return ignores
        return None


def is_ignored(path: Path, is_folder: bool, files: Sequence[IgnoreFile]) -> bool:
    """`files` are those above the entry, outermost first."""
    verdicts = (file.verdict(path, is_folder) for file in reversed(files))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def of_folder(folder: Path) -> list[IgnoreFile]:
    file = folder / ".gitignore"
    return [] if os.path.islink(file) else _read(file, folder)  # git does not follow the link


def of_repository(root: Path) -> list[IgnoreFile]:
    return _read(root / ".git" / "info" / "exclude", root)


def _read(file: Path, folder: Path) -> list[IgnoreFile]:
    try:
        data = file.read_bytes() if file.is_file() else b""
    except OSError:
        return []
    lines = re.split(rb"\r?\n", data.removeprefix(codecs.BOM_UTF8) + b"\n")
    patterns = [pattern for line in lines if (pattern := _pattern(line))]
    return [IgnoreFile(folder, patterns)] if patterns else []


def _pattern(line: bytes) -> _Pattern | None:
    trimmed = _WITHOUT_TRAILING_SPACES.fullmatch(line)
    if trimmed is None or line.startswith(b"#"):
        return None
    glob = trimmed[1].removeprefix(b"!")
    only_folders, glob = glob.endswith(b"/"), glob.removesuffix(b"/")
    anchored, glob = b"/" in glob, glob.removeprefix(b"/")
    if not _WELL_FORMED.fullmatch(glob) or b"" in glob.split(b"/"):
        return None
    from wcmatch.glob import CASE, DOTGLOB, FORCEUNIX, GLOBSTAR, translate

    # To git, any run of stars between slashes is `**`.
    glob = re.sub(rb"(?<![^/])\*{3,}(?![^/])", b"**", glob)
    # A walk tries each pattern on each entry, and wcmatch's own `match` is slow for that.
    (expression,), _ = translate(glob, flags=GLOBSTAR | DOTGLOB | FORCEUNIX | CASE)
    return _Pattern(
        re.compile(expression).fullmatch, not line.startswith(b"!"), only_folders, anchored
    )
