"""Finding the files to check under a folder."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_SUFFIXES = (".py", ".ipynb")
_ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})


class _Gitignore(NamedTuple):
    folder: Path
    spec: GitIgnoreSpec

    def verdict(self, path: Path, is_folder: bool) -> bool | None:
        relative = path.relative_to(self.folder).as_posix()
        return self.spec.check_file(relative + "/" * is_folder).include


def absolute(path: str | Path) -> Path:
    """Symbolic links stay as the user named them, unless `..` has to climb out of one."""
    given = Path(path)
    if ".." not in given.parts:
        return given.absolute()
    if given.name == "..":
        return Path(os.path.realpath(given))
    return Path(os.path.realpath(given.parent), given.name)


def repository_root(folder: Path) -> Path | None:
    return next((f for f in (folder, *folder.parents) if os.path.lexists(f / ".git")), None)


def walk(top: Path, is_excluded: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield modules and notebooks, and folders that cannot be listed so that they get reported.

    Links to folders are not followed, which also rules out loops.
    """
    pending = [(top, _gitignores_above(top))]
    while pending:
        folder, gitignores = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listing}
        except OSError:
            yield folder
            continue
        if folder != top and not _ENVIRONMENT_MARKS.isdisjoint(entries):
            continue
        if ".gitignore" in entries:
            gitignores = gitignores + _read_gitignore(folder / ".gitignore", folder)
        for name, is_folder in entries.items():
            if name == ".git" or not (is_folder or name.endswith(_SUFFIXES)):
                continue
            path = folder / name
            if _is_ignored(path, is_folder, gitignores) or is_excluded(path):
                continue
            if is_folder:
                pending.append((path, gitignores))
            elif not os.path.isdir(path):
                yield path


def _is_ignored(path: Path, is_folder: bool, gitignores: list[_Gitignore]) -> bool:
    verdicts = (gitignore.verdict(path, is_folder) for gitignore in reversed(gitignores))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _gitignores_above(top: Path) -> list[_Gitignore]:
    root = repository_root(top)
    if root is None:
        return []
    found = _read_gitignore(root / ".git" / "info" / "exclude", root)
    for folder in reversed(top.parents):
        if folder.is_relative_to(root):
            found += _read_gitignore(folder / ".gitignore", folder)
    # Whoever names an ignored folder wants it checked.
    return [each for each in found if each.folder == top or not each.verdict(top, True)]


def _read_gitignore(file: Path, folder: Path) -> list[_Gitignore]:
    try:
        data = file.read_bytes() if file.is_file() else b""
    except OSError:
        return []
    lines = [os.fsdecode(line) for line in data.removeprefix(b"\xef\xbb\xbf").splitlines()]
    lines = [line for line in lines if line.strip() and not line.startswith("#")]
    if not lines:
        return []
    from pathspec import GitIgnoreSpec

    with contextlib.suppress(ValueError, re.error):
        return [_Gitignore(folder, GitIgnoreSpec.from_lines(lines))]
    patterns = []
    for line in lines:
        with contextlib.suppress(ValueError, re.error):  # git, too, passes over a malformed line
            GitIgnoreSpec.from_lines([line])
            patterns.append(line)
    return [_Gitignore(folder, GitIgnoreSpec.from_lines(patterns))]
