"""Results kept between runs. Any trouble with the cache only makes a run slower."""

import contextlib
import json
import os
import re
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gradlint
from gradlint.engine.baseline import known_faults
from gradlint.engine.findings import Finding, Location, Note, Repair, Result, TextEdit, Unfinished
from gradlint.settings import Settings
from gradlint.sources.files import Files, digest_of

_DAY = 24 * 60 * 60
_KEPT_DAYS = 30
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}(\.\d+)?\.entry")


def default_folder() -> Path:
    if chosen := os.environ.get("GRADLINT_CACHE_DIR"):
        return Path(chosen)
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return Path(base or os.path.expanduser("~/.cache"), "gradlint")


class Cache:
    """One file an entry: a checksum, then JSON. Its name stands for the path and the settings."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._build = _build()

    def load(self, path: Path, settings: Settings, files: Files) -> Result | None:
        name = self._name(path, settings)
        try:
            checksum, _, payload = (self._folder / f"{name}.entry").read_bytes().partition(b"\n")
            if checksum != digest_of(name.encode() + payload).encode():
                return None
            result = _result(json.loads(payload))
        except (OSError, ValueError, TypeError, LookupError):
            return None
        limit = settings.max_file_size
        fresh = all(files.digest(p, limit) == digest for p, digest in result.digests.items())
        fresh = fresh and all(files.scripts(p) == names for p, names in result.listings.items())
        return (
            result if fresh and all(files.kind(p) == k for p, k in result.kinds.items()) else None
        )

    def save(self, path: Path, settings: Settings, result: Result) -> None:
        if result.errors or not result.digests.get(str(path)):
            return  # the trouble may pass
        name = self._name(path, settings)
        payload = json.dumps(result, separators=(",", ":")).encode()
        temporary = self._folder / f"{name}.{os.getpid()}.entry"
        with contextlib.suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            temporary.write_bytes(digest_of(name.encode() + payload).encode() + b"\n" + payload)
            os.replace(temporary, self._folder / f"{name}.entry")

    def prune(self) -> None:
        """Delete old entries, at most once a day."""
        marker, now = self._folder / "last-pruned", time.time()
        with contextlib.suppress(OSError):
            if marker.exists() and now - marker.stat().st_mtime < _DAY:
                return
            marker.touch()
            for entry in self._folder.iterdir():
                if (
                    _ENTRY_NAME.fullmatch(entry.name)
                    and now - entry.stat().st_mtime > _KEPT_DAYS * _DAY
                ):
                    entry.unlink()

    def _name(self, path: Path, settings: Settings) -> str:
        key = (
            self._build,
            str(path),
            sorted(settings.codes_for(path)),
            sorted(settings.ignored_for(path)),
            [str(root) for root in settings.source_roots],
            sorted(settings.module_bases),
            settings.max_file_size,
            settings.torch_version,
            known_faults(settings.baseline, path),
        )
        return digest_of(repr(key))


def _build() -> str:
    """Stands for the code that gives results. Installs from git may share a version number."""
    parser = find_spec("libcst")
    modules = [parser.origin] if parser and parser.origin else []
    for folder, subfolders, names in os.walk(os.path.dirname(gradlint.__file__)):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        modules += [os.path.join(folder, name) for name in names if name.endswith((".py", ".tsv"))]
    stamps = []
    for module in sorted(modules):
        with contextlib.suppress(OSError):
            status = os.stat(module)
            stamps.append((module, status.st_size, status.st_mtime_ns))
    return digest_of(repr((gradlint.__version__, sys.version, stamps)))


def _result(row: Any) -> Result:
    findings, errors, *rest, unfinished = row
    result = Result(tuple(map(_finding, findings)), tuple(errors), *rest)
    return result._replace(unfinished=tuple(map(Unfinished._make, unfinished)))


def _finding(row: Any) -> Finding:
    code, message, remedy, location, evidence, fix, snippet, scope, *_ = row
    notes = tuple(Note(_location(at), text) for at, text in evidence)
    repair = Repair(fix[0], fix[1], tuple(TextEdit(*edit) for edit in fix[2])) if fix else None
    return Finding(code, message, remedy, _location(location), notes, repair, snippet, scope)


def _location(row: Any) -> Location:
    return Location._make([*row[:-1], tuple(row[-1])])
