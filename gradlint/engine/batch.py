"""Checking many files: from the cache where it can, in worker processes where it cannot."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gradlint.engine import workers
from gradlint.engine.baseline import known_faults
from gradlint.engine.cache import Cache
from gradlint.engine.findings import Result, not_checked
from gradlint.rules.catalogue import NOT_CHECKED
from gradlint.settings import Settings, SettingsFinder
from gradlint.sources.discovery import walk
from gradlint.sources.errors import SourceError
from gradlint.sources.files import Content, Files
from gradlint.sources.neighbours import Neighbours


def find_targets(
    paths: Iterable[Path], finder: SettingsFinder, force_exclude: bool
) -> dict[Path, Settings]:
    """The files to check under absolute paths. One named outright is checked even if excluded."""
    found: list[Path] = []
    for path in paths:
        if force_exclude and finder.for_file(path).forbids(path):
            continue
        is_folder = os.path.isdir(path)
        found += walk(path, lambda p: finder.for_file(p).prunes(p)) if is_folder else [path]
    return {path: finder.for_file(path) for path in found}


class Batch(NamedTuple):
    targets: Mapping[Path, Settings]
    jobs: int | None = None
    cache: Cache | None = None
    neighbours: Neighbours | None = None

    def run(
        self,
        paths: Iterable[Path],
        overlay: Mapping[Path, Content],
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> dict[Path, Result]:
        """Check some of the targets, as if `overlay` were saved."""
        files = Files(overlay)
        cache = None if overlay else self.cache
        results, sizes = {}, {}
        for path in paths:
            settings = self.targets[path]
            known_faults(settings.baseline, path)  # a bad baseline stops the run here
            cached = cache.load(path, settings, files) if cache else None
            if cached and not (self.neighbours and cached.needs_neighbours):
                results[path] = cached
            else:
                sizes[path] = os.path.getsize(path) if os.path.isfile(path) else 0
        if not sizes:
            return results

        if not workers.has_early_worker():
            with _no_collections():  # importing makes many objects and little garbage
                from gradlint.engine.check import preload

                preload(frozenset().union(*(self.targets[path].codes for path in sizes)))
        jobs = self.jobs or workers.default_jobs(sum(sizes.values()))
        outcomes = workers.run_in_workers(
            _Job(self.targets, files, cache, self.neighbours), sizes, jobs
        )
        for done, (path, outcome) in enumerate(outcomes, 1):
            results[path] = (
                self._died(path, outcome.cause) if isinstance(outcome, workers.Death) else outcome
            )
            progress(done, len(sizes))
        if cache:
            cache.prune()
        return results

    def _died(self, path: Path, cause: str) -> Result:
        if NOT_CHECKED not in self.targets[path].codes_for(path):
            return Result()
        error = SourceError(
            f"the process that was checking it crashed ({cause})",
            "look for a huge expression here or in what it imports, or exclude the file",
        )
        return Result((not_checked(str(path), error),))


@contextmanager
def _no_collections() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@dataclass(frozen=True)
class _Job:
    """What a worker does with a path."""

    targets: Mapping[Path, Settings]
    files: Files
    cache: Cache | None
    neighbours: Neighbours | None

    def __call__(self, path: Path) -> Result:
        from gradlint.engine.check import check

        result = check(
            path, settings=self.targets[path], files=self.files, neighbours=self.neighbours
        )
        # The cache would not notice a new file among the neighbours.
        if self.cache and not (self.neighbours and result.needs_neighbours):
            self.cache.save(path, self.targets[path], result)
        return result
