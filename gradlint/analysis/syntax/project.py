"""Finding the files that a file imports, from its own place alone."""

from __future__ import annotations

import re
import sys
from functools import cached_property
from pathlib import Path

from gradlint.sources.discovery import ROOT_MARKERS
from gradlint.sources.limits import STRING_OR_COMMENT
from gradlint.sources.reader import Reader
from gradlint.sources.source import Source

# Modelled from tables even when their source is at hand.
_ALWAYS_OUTSIDE = frozenset(("torch", "numpy", "pytest")) | sys.stdlib_module_names
_STAR_IMPORT = re.compile(r"^[ \t]*from +(\.*)([\w.]*) +import \*", re.MULTILINE)


class Project:
    """The files around the one being checked."""

    def __init__(self, source: Source, reader: Reader, source_roots: tuple[Path, ...]) -> None:
        self.source = source
        self.reader = reader
        self.source_roots = source_roots
        self._located: dict[tuple[Path, str, int], Path | None] = {}
        self._files: dict[Path, Path | None] = {}
        self._stars: dict[Path, list[tuple[str, int]]] = {}
        self._search_paths: dict[Path, list[Path]] = {}

    @cached_property
    def root(self) -> Path | None:
        for folder in self.source.path.parents:
            if any(self.reader.exists(folder / marker) for marker in ROOT_MARKERS):
                return folder
        return None

    def locate(self, importer: Path, module: str, level: int) -> Path | None:
        """Return a module's path without a suffix, or None if it is not in the project."""
        key = (importer, module, level)
        if key not in self._located:
            parts = module.split(".") if module else []
            if not level:
                found = None if is_always_outside(module) else self._search(importer, parts)
            else:
                parents = importer.parents
                found = parents[level - 1].joinpath(*parts) if level <= len(parents) else None
            self._located[key] = found
        return self._located[key]

    def file_of(self, path: Path) -> Path | None:
        if path not in self._files:
            candidates = (path / "__init__.py", Path(f"{path}.py"))
            self._files[path] = next(filter(self.reader.exists, candidates), None)
        return self._files[path]

    def star_imports(self, file: Path) -> list[tuple[str, int]]:
        """Return the module and level of each `import *`, without parsing the file."""
        if file not in self._stars:
            text = self.reader.text(file) or ""
            found = _STAR_IMPORT.findall(code_in(text)) if "import *" in text else []
            self._stars[file] = [(module, len(dots)) for dots, module in found if dots or module]
        return self._stars[file]

    def is_module(self, path: Path) -> bool:
        return self.file_of(path) is not None or self.reader.is_dir(path)

    def above(self, name: str) -> list[Path]:
        """Return the files of this name from the checked file's folder upwards."""
        paths = (folder / name for folder in self._folders_above())
        return [path for path in paths if self.reader.exists(path)]

    def scripts_above(self) -> list[Path]:
        """Return all Python files from the checked file's folder upwards."""
        return [path for folder in self._folders_above() for path in self.reader.scripts(folder)]

    def _folders_above(self) -> list[Path]:
        folders = list(self.source.path.parents)
        top = self.root or self._above_top_package(folders[0])
        return folders[: folders.index(top) + 1]

    def _search(self, importer: Path, parts: list[str]) -> Path | None:
        bare_folder = None
        for folder in self._search_path(importer):
            path = folder.joinpath(*parts)
            file = self.file_of(path)
            # In a package, `import utils` inside utils.py means another utils.
            if file is not None and file != importer:
                return path
            if bare_folder is None and self.reader.is_dir(path):
                bare_folder = path
        return bare_folder

    def _search_path(self, importer: Path) -> list[Path]:
        found = self._search_paths.get(importer)
        if found is None:
            folder = importer.parent
            folders = [folder, self._above_top_package(folder)]
            if self.root is not None:
                folders += [self.root, self.root / "src"]
            found = list(dict.fromkeys([*folders, *self.source_roots]))
            self._search_paths[importer] = found
        return found

    def _above_top_package(self, folder: Path) -> Path:
        while folder.parent != folder and self.reader.exists(folder / "__init__.py"):
            folder = folder.parent
        return folder


def is_always_outside(dotted: str) -> bool:
    return dotted.partition(".")[0] in _ALWAYS_OUTSIDE


def code_in(text: str) -> str:
    """Return a file's text without its comments and strings."""
    return STRING_OR_COMMENT.sub('""', text)


def mentions(text: str, *names: str) -> bool:
    """Whether the code in a file's text has one of these names."""
    present = [re.escape(name) for name in names if name in text]
    return bool(present and re.search(rf"\b(?:{'|'.join(present)})\b", code_in(text)))
