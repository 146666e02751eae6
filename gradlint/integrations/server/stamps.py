"""Noticing that a file has changed. Many editors do not watch files for a server."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from gradlint.sources.files import Content, Files
from gradlint.sources.limits import MAX_FILE_SIZE

Stamp = tuple[int | str, ...]


def stamp_on_disk(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ("missing",)
    if stat.S_ISDIR(status.st_mode):
        return ("folder",)
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


class StampedFiles(Files):
    """Stamps each path before it is looked at, so that a change during a check shows later."""

    def __init__(self, overlay: Mapping[Path, Content]) -> None:
        super().__init__(overlay)
        self.stamps: dict[str, Stamp] = {}

    def kind(self, path: str) -> str:
        self._stamp(path)
        return super().kind(path)

    def read(self, path: str, max_size: int = MAX_FILE_SIZE) -> Content:
        self._stamp(path)
        return super().read(path, max_size)

    def _stamp(self, path: str) -> None:
        if path not in self.stamps:
            self.stamps[path] = stamp_on_disk(path)
