"""Finding the files to check under a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from gradlint.sources import gitignore

ROOT_MARKERS = ("pyproject.toml", "setup.py", ".git")
_SUFFIXES = (".py", ".ipynb")
_ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})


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
        if ".git" in entries:
            gitignores = gitignore.of_repository(folder)
        if ".gitignore" in entries:
            gitignores = gitignores + gitignore.of_folder(folder)
        for name, is_folder in entries.items():
            if name == ".git" or not (is_folder or name.endswith(_SUFFIXES)):
                continue
            path = folder / name
            if gitignore.is_ignored(path, is_folder, gitignores) or is_excluded(path):
                continue
            if is_folder:
                pending.append((path, gitignores))
            elif not os.path.isdir(path):
                yield path


def _gitignores_above(top: Path) -> list[gitignore.IgnoreFile]:
    root = repository_root(top)
    if root is None:
        return []
    found = gitignore.of_repository(root)
    for folder in reversed((top, *top.parents)):
        if folder != root and folder.is_relative_to(root):
            found += gitignore.of_folder(folder.parent)
            if gitignore.is_ignored(folder, True, found):
                # Whoever names an ignored folder wants it checked.
                found = [file for file in found if not file.verdict(folder, True)]
    return found
