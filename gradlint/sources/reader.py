"""The analysis's only way to other files, which notes what a result depends on."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from gradlint.sources.errors import SourceError
from gradlint.sources.files import Content, Files, digest_of, is_notebook
from gradlint.sources.limits import MAX_FILE_SIZE
from gradlint.sources.neighbours import Read
from gradlint.sources.source import Source
from gradlint.sources.store import STORE, build_source, text_of

# A check holds every tree that it loads, so this bounds its memory. The store has room for as much.
_MOST_IMPORTED_CHARACTERS = 3_000_000


class Reader:
    """Serves the check of one file. Within it, a path always gives the same answer."""

    def __init__(
        self,
        files: Files | None = None,
        max_size: int = MAX_FILE_SIZE,
        neighbours: Callable[[Read], Sequence[Path]] = lambda _: (),
    ) -> None:
        self._find_neighbours = neighbours
        self._neighbours: Sequence[Path] = ()
        self.asked_for_neighbours = False
        self._files = files or Files()
        self._max_size = max_size
        self._sources: dict[str, Source | None] = {}
        self._texts: dict[str, str | None] = {}
        self._imported = 0
        # What the cache must find unchanged, by path.
        self.digests: dict[str, str] = {}
        self.kinds: dict[str, str] = {}
        self.listings: dict[str, list[str]] = {}

    def open(self, path: Path, content: Content | None = None) -> Source:
        """Parse the file to be checked, from `content` if given, or raise SourceError."""
        name = os.fspath(path)
        parsed = self._parse(name, content)
        if isinstance(parsed, SourceError):
            raise parsed.with_traceback(None)
        parsed = parsed.whole()
        self._sources[name], self._texts[name] = parsed, parsed.text
        return parsed

    def load(self, path: Path) -> Source | None:
        """None when the file is missing, over a limit, or broken outside its definitions."""
        name = os.fspath(path)
        if name not in self._sources:
            self._sources[name] = None
            if self._imported < _MOST_IMPORTED_CHARACTERS:
                parsed = self._parse(name, None)
                if isinstance(parsed, Source):
                    self._sources[name] = parsed
                    self._imported += len(parsed.text)
        return self._sources[name]

    def text(self, path: Path) -> str | None:
        """The decoded file, without the cost of parsing it."""
        name = os.fspath(path)
        if name not in self._texts:
            self._texts[name] = self._decode(name)
        return self._texts[name]

    def neighbours(self) -> Sequence[Path]:
        """The files that may use this one. None are given unless the fixes are going to be used."""
        if not self.asked_for_neighbours:
            self.asked_for_neighbours = True
            self._neighbours = self._find_neighbours(self._peek)
        return self._neighbours

    def exists(self, path: Path) -> bool:
        return self._kind(os.fspath(path)) != "missing"

    def is_dir(self, path: Path) -> bool:
        return self._kind(os.fspath(path)) == "folder"

    def scripts(self, folder: Path) -> list[Path]:
        name = os.fspath(folder)
        self.listings[name] = self._files.scripts(name)
        return [folder / each for each in self.listings[name]]

    def _peek(self, path: Path) -> str | None:
        """The text, which is neither kept nor noted."""
        try:
            return text_of(self._files.read(os.fspath(path), self._max_size), os.fspath(path))
        except SourceError:
            return None

    def _decode(self, name: str) -> str | None:
        digest = self._files.digest(name, self._max_size)
        parsed = STORE.get(name, digest, self._max_size)
        if not digest or (isinstance(parsed, Source) and not is_notebook(name)):
            self._note(name, digest)
            return parsed.text if isinstance(parsed, Source) else None
        try:
            return text_of(self._read(name), name)
        except SourceError:
            return None

    def _kind(self, name: str) -> str:
        kind = self.kinds.get(name)
        if kind is None:
            kind = self.kinds[name] = "file" if self._sources.get(name) else self._files.kind(name)
        return kind

    def _read(self, name: str) -> Content:
        try:
            content = self._files.read(name, self._max_size)
        except SourceError:
            self._note(name, "")
            raise
        self._note(name, digest_of(content))
        return content

    def _note(self, name: str, digest: str) -> None:
        if self.digests.setdefault(name, digest) != digest:
            self.digests[name] = "changed while it was read"

    def _parse(self, name: str, content: Content | None) -> Source | SourceError:
        digest = self._files.digest(name, self._max_size) if content is None else digest_of(content)
        parsed = STORE.get(name, digest, self._max_size)
        if parsed is None:
            try:
                if content is None:
                    content = self._read(name)
                    digest = digest_of(content)
                parsed = build_source(content, name, self._max_size, STORE.latest(name))
            except SourceError as error:
                parsed = error.with_traceback(None)
            if content is None:
                return parsed
            STORE.put(name, digest, self._max_size, parsed)
        self._note(name, digest)
        return parsed
