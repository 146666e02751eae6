"""The files that may get hold of what a file defines.

Imports are matched by their words alone, which also holds for a program that edits `sys.path`.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from gradlint.sources.discovery import ROOT_MARKERS, repository_root, walk
from gradlint.sources.patterns import Patterns

_NAMES = r"import\b[ \t]*(\([^)]*|(?:\\\n|[^\n;])*)"
_IMPORT = re.compile(rf"from[ \t]*([\w.]+)[ \t\\\n]*{_NAMES}|{_NAMES}")
_LIBRARY = re.compile(r"(?:torch|numpy)\b(?!.*,)")
_QUOTED_NAME = re.compile(r"""["']([\w./]+)["'{]""")
_LOADS_ANY_MODULE = ("import_module", "__import__", "spec_from_file_location", "runpy", "%run")
_ANY_MODULE = "*"

Read = Callable[[Path], str | None]


class Neighbours:
    """Walks each folder and reads each file's imports once. `checked` are the files of the run."""

    def __init__(self, checked: Iterable[Path] = ()) -> None:
        self._checked = list(checked)
        self._walked: dict[Path, list[Path]] = {}
        self._imports: dict[Path, set[str]] = {}

    def of(self, path: Path, roots: Iterable[Path], skipped: Patterns, read: Read) -> list[Path]:
        """Those that import it, directly or not, and those that they import and may hand it to."""
        named: dict[str, list[Path]] = {}
        importing: dict[str, list[Path]] = {}
        for file in self._project(path, roots, skipped):
            if file not in self._imports:
                self._imports[file] = _imported_words(file, read(file) or "")
            named.setdefault(_module_name(file), []).append(file)
            for word in self._imports[file]:
                importing.setdefault(word, []).append(file)
        # A file that loads modules by a computed name may load any below its own folder.
        loaders = (file for file in importing.get(_ANY_MODULE, ()) if file.parent in path.parents)
        starts = [path, *loaders]
        users = _closure(starts, lambda file: [_module_name(file)], importing)
        return _closure(users, lambda file: sorted(self._imports[file]), named)

    def _project(self, path: Path, roots: Iterable[Path], skipped: Patterns) -> list[Path]:
        """The files of its repository and project; with neither, those beside it and in the run.

        Files that the user excludes count, since they run all the same.
        """
        marked = (f for f in path.parents if any(os.path.lexists(f / m) for m in ROOT_MARKERS))
        root = next(marked, None)
        unpackaged = (folder for folder in path.parents if not (folder / "__init__.py").exists())
        beside = next(unpackaged, path.parent)  # walked even if git ignores it
        found = [path] if root else [path, *self._checked]
        for top in filter(None, [beside, root, repository_root(path.parent), *roots]):
            if top not in self._walked:
                self._walked[top] = sorted(walk(top, skipped.match))
            found += self._walked[top]
        return list(dict.fromkeys(found))


def _module_name(file: Path) -> str:
    return file.parent.name if file.stem == "__init__" else file.stem


def _imported_words(file: Path, text: str) -> set[str]:
    imports = [parts for parts in _IMPORT.findall(text) if not _LIBRARY.match(parts[0] or parts[2])]
    words = {word for parts in imports for word in re.findall(r"\w+", " ".join(parts))}
    # `from .. import name` reads a package without naming it.
    levels = (len(module) for module, _, _ in imports if module and not module.strip("."))
    words.update(file.parents[level - 1].name for level in levels if level <= len(file.parents))
    if any(word in text for word in _LOADS_ANY_MODULE):
        words.update([_ANY_MODULE], re.findall(r"\w+", " ".join(_QUOTED_NAME.findall(text))))
    return words


def _closure(
    starts: list[Path], words: Callable[[Path], list[str]], files: Mapping[str, list[Path]]
) -> list[Path]:
    found, seen = list(starts), set()
    for file in found:
        for word in words(file):
            if word not in seen:
                seen.add(word)
                found += files.get(word, ())
    return list(dict.fromkeys(found))
