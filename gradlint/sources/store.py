"""Parsed files, shared by everything that one process checks."""

import gc
from collections import OrderedDict
from pathlib import Path

from gradlint.sources.decoding import decode, decode_python, unify_newlines
from gradlint.sources.errors import SourceError
from gradlint.sources.files import Content, is_notebook
from gradlint.sources.limits import check_size
from gradlint.sources.source import Source

_CAPACITY = 400_000_000  # bytes, as `_weight` estimates them
_MOST_NEW_OBJECTS = 3_000_000


def text_of(content: Content, path: str) -> str:
    if isinstance(content, bytes):
        content = (decode(content) if is_notebook(path) else decode_python(content)).characters
    return unify_newlines(content.removeprefix("\ufeff"))


def build_source(
    content: Content, path: str, max_size: int, earlier: Source | None = None
) -> Source:
    if is_notebook(path):
        from gradlint.sources.notebook import read_notebook

        return read_notebook(text_of(content, path), Path(path), max_size)
    check_size(
        len(content.encode(errors="replace") if isinstance(content, str) else content), max_size
    )
    return Source.on_demand(text_of(content, path), Path(path), earlier)


class Store:
    """Keeps the latest version of each file, and drops those unused for longest."""

    def __init__(self, capacity: int = _CAPACITY) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[str, tuple[str, int, Source | SourceError]] = OrderedDict()
        self._held = 0
        self._dropped = 0

    def get(self, path: str, digest: str, max_size: int) -> Source | SourceError | None:
        entry = self._entries.get(path)
        if entry is None or entry[:2] != (digest, max_size):
            return None
        self._entries.move_to_end(path)
        return entry[2]

    def latest(self, path: str) -> Source | None:
        """Whichever version is held."""
        parsed = self._entries[path][2] if path in self._entries else None
        return parsed if isinstance(parsed, Source) else None

    def put(self, path: str, digest: str, max_size: int, parsed: Source | SourceError) -> None:
        self._drop(path)
        self._entries[path] = (digest, max_size, parsed)
        self._held += _weight(parsed)
        while self._held > self._capacity and len(self._entries) > 1:
            self._drop(next(iter(self._entries)))

    def collect_garbage(self) -> None:
        """Free the cycles of past checks, once enough have gathered.

        A collection walks the new trees too, so a small project goes without. A full one walks
        all, and is only for the rare cycle that outlived its check.
        """
        if self._dropped > self._capacity * 4:
            self._dropped = 0
            gc.collect()
        elif self._held > self._capacity * 0.75 or gc.get_count()[0] > _MOST_NEW_OBJECTS:
            gc.collect(0)

    def _drop(self, path: str) -> None:
        if entry := self._entries.pop(path, None):
            self._held -= _weight(entry[2])
            self._dropped += _weight(entry[2])


def _weight(parsed: Source | SourceError) -> int:
    """Punctuation stands for nodes: a table of numbers takes many times the memory of prose."""
    text = parsed.text if isinstance(parsed, Source) else ""
    return 2000 + 10 * len(text) + 400 * sum(map(text.count, ",.(=+\n"))


STORE = Store()
