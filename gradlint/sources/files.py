"""The file system as one run sees it."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Mapping
from pathlib import Path

from gradlint.sources.errors import SourceError
from gradlint.sources.limits import MAX_FILE_SIZE, check_size

# A file's characters (from an editor), or its bytes.
Content = str | bytes


def is_notebook(path: str | Path) -> bool:
    return os.fspath(path).lower().endswith(".ipynb")


def digest_of(content: Content) -> str:
    data = content if isinstance(content, bytes) else b"\0" + content.encode(errors="surrogatepass")
    return hashlib.sha256(data).hexdigest()[:32]


class Files:
    """Remembers what it has seen, so make a new one whenever files may have changed.

    `overlay` maps absolute paths to unsaved content, which hides what is on disk.
    """

    def __init__(self, overlay: Mapping[Path, Content] | None = None) -> None:
        self._overlay = {os.fspath(path): content for path, content in (overlay or {}).items()}
        self._kinds: dict[str, str] = {}
        self._scripts: dict[str, list[str]] = {}
        self._digests: dict[tuple[str, int], str] = {}

    def kind(self, path: str) -> str:
        """One of "file", "folder" and "missing"."""
        kind = self._kinds.get(path)
        if kind is None:
            kind = self._kinds[path] = "file" if path in self._overlay else _kind_on_disk(path)
        return kind

    def scripts(self, folder: str) -> list[str]:
        """The names of a folder's Python files, in order."""
        if folder not in self._scripts:
            names = {os.path.basename(p) for p in self._overlay if os.path.dirname(p) == folder}
            with contextlib.suppress(OSError, ValueError):
                names.update(os.listdir(folder))
            self._scripts[folder] = sorted(name for name in names if name.endswith(".py"))
        return self._scripts[folder]

    def read(self, path: str, max_size: int = MAX_FILE_SIZE) -> Content:
        if path in self._overlay:
            return self._overlay[path]
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                os.scandir(path).close()  # a walk hands on a folder that it could not list
            if not stat.S_ISREG(status.st_mode):  # reading a pipe or a device might never end
                raise SourceError("cannot read it: not a regular file", "exclude it")
            if not is_notebook(path):
                check_size(status.st_size, max_size)
            with open(path, "rb") as file:
                return file.read()
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            if isinstance(error, FileNotFoundError) and os.path.islink(path):
                cause = "broken symbolic link"
            raise SourceError(
                f"cannot read it: {cause}", "make it readable, or exclude it"
            ) from None

    def digest(self, path: str, max_size: int = MAX_FILE_SIZE) -> str:
        """Stands for the content; empty when that cannot be read."""
        digest = self._digests.get((path, max_size))
        if digest is None:
            try:
                digest = digest_of(self.read(path, max_size))
            except SourceError:
                digest = ""
            self._digests[path, max_size] = digest
        return digest


def _kind_on_disk(path: str) -> str:
    try:
        return "folder" if stat.S_ISDIR(os.stat(path).st_mode) else "file"
    except (OSError, ValueError):
        return "missing"
