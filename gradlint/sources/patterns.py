"""Glob patterns for files, as in `exclude` and `per-file-ignores`."""

import fnmatch
import os
import re
from collections.abc import Iterable
from pathlib import Path


class Patterns:
    """A pattern matches a file's or folder's name, or its path from `root`. `*` crosses folders."""

    def __init__(self, patterns: Iterable[str], root: Path) -> None:
        self._root = root
        names: list[str] = []
        paths: list[str] = []
        for pattern in patterns:
            pattern = pattern.replace("\\", "/").rstrip("/")
            if "/" not in pattern:
                names.append(fnmatch.translate(pattern))
                continue
            if pattern.startswith("**/") and "/" not in pattern[3:]:
                names.append(fnmatch.translate(pattern[3:]))
            anchored = os.path.normpath(os.path.join(_escaped(root), pattern)).replace(os.sep, "/")
            # `**/` also stands for no folder at all.
            paths += map(fnmatch.translate, {anchored, anchored.replace("/**/", "/")})
        self._names = re.compile("|".join(names)) if names else None
        self._paths = re.compile("|".join(paths)) if paths else None

    def match(self, path: Path) -> bool:
        return bool(
            (self._names and self._names.match(path.name))
            or (self._paths and self._paths.match(path.as_posix()))
        )

    def cover(self, path: Path) -> bool:
        """Whether the path matches, or a folder between the root and it."""
        if not (self._names or self._paths):
            return False
        folders = path.parents if path.is_relative_to(self._root) else ()
        below_root = (folder for folder in folders if len(folder.parts) > len(self._root.parts))
        return self.match(path) or any(map(self.match, below_root))


def _escaped(root: Path) -> str:
    return re.sub(r"([*?[])", r"[\1]", str(root))
