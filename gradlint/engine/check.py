"""Checking one file: the function behind the command, the flake8 plugin and the server."""

import contextlib
import os
from pathlib import Path

from gradlint import analysis, lazy_imports
from gradlint.engine.baseline import Entry, known_faults, split_known
from gradlint.engine.findings import Finding, Result, Unfinished, internal_error, not_checked
from gradlint.engine.headroom import with_headroom
from gradlint.engine.locating import place, place_unfinished
from gradlint.engine.suppression import apply_noqas, one_for_each_fault, withhold_fixes
from gradlint.rules.catalogue import NOT_CHECKED, UNUSED_NOQA, WATCH_ONLY, all_rules
from gradlint.settings import DEFAULT_EXCLUDE, Settings, SettingsFinder
from gradlint.sources.decoding import unify_newlines
from gradlint.sources.discovery import absolute
from gradlint.sources.errors import SourceError
from gradlint.sources.files import Content, Files, is_notebook
from gradlint.sources.limits import MAX_FILE_SIZE
from gradlint.sources.neighbours import Neighbours, Read
from gradlint.sources.noqa import find_noqas, skips_file
from gradlint.sources.patterns import Patterns
from gradlint.sources.reader import Reader
from gradlint.sources.source import Source


def check(
    path: Path,
    text: Content | None = None,
    *,
    settings: Settings | None = None,
    files: Files | None = None,
    obey_noqa: bool = True,
    neighbours: Neighbours | None = None,
) -> Result:
    """Check the file at `path`, or `text` as if it were saved there.

    `settings` defaults to the nearest pyproject.toml's; excludes are the caller's business. `files`
    may hold other unsaved buffers. Only SettingsError is raised: a file that cannot be checked is a
    finding, and a fault of ours goes into `Result.errors`. Safe to call from any thread.

    Whoever applies the fixes, or hands them on, passes `neighbours`: a fix that may break a use in
    one of them is then held back. The findings are the same either way.
    """
    path = absolute(path)
    settings = settings or SettingsFinder().for_file(path)
    known = known_faults(settings.baseline, path)
    roots = settings.source_roots

    def find_neighbours(read: Read) -> list[Path]:
        if neighbours is None:
            return []
        return neighbours.of(path, roots, Patterns(DEFAULT_EXCLUDE, path.parent), read)

    reader = Reader(files, settings.max_file_size, find_neighbours)
    return with_headroom(_FileCheck(path, text, settings, reader, known, obey_noqa).run)


def preload(codes: frozenset[str]) -> None:
    """Import the rules now, so that neither each forked worker nor a first edit has to."""
    for code in codes:
        with contextlib.suppress(Exception):  # reported when the rule is run
            all_rules()[code].load()
            lazy_imports.catch_up()


class _FileCheck:
    def __init__(
        self,
        path: Path,
        content: Content | None,
        settings: Settings,
        reader: Reader,
        known: tuple[Entry, ...],
        obey_noqa: bool,
    ) -> None:
        self._path = path
        self._content = content
        self._settings = settings
        self._known = known
        self._obey_noqa = obey_noqa
        self._codes = settings.codes_for(path)
        self._reader = reader
        self._errors: list[str] = []
        self._parsed_parts = 0
        self._round_trips = True
        self._unfinished: tuple[Unfinished, ...] = ()

    def run(self) -> Result:
        reported: list[Finding] = []
        suppressed: list[Finding] = []
        try:
            reported, suppressed = self._check(self._reader.open(self._path, self._content))
        except SourceError as error:
            reported = self._refuse(error)
        except (RecursionError, MemoryError) as error:
            cause = (
                "it is nested too deeply" if isinstance(error, RecursionError) else "out of memory"
            )
            reported = self._refuse(SourceError(cause, "simplify the file, or exclude it"))
            self._reader.digests[str(self._path)] = ""  # not worth remembering
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in libcst's native code is no Exception
            self._errors.append(internal_error("the analysis", error))
        reported.sort(key=lambda finding: finding.order)
        new, old = split_known(reported, self._known)
        return Result(
            tuple(withhold_fixes(new, suppressed + old)),
            tuple(self._errors),
            len(old),
            self._parsed_parts,
            self._round_trips,
            self._reader.digests,
            self._reader.kinds,
            self._reader.listings,
            self._reader.asked_for_neighbours,
            self._unfinished,
        )

    def _check(self, source: Source) -> tuple[list[Finding], list[Finding]]:
        self._parsed_parts = (len(source.cells) or 1) - len(source.broken_cells)
        if skips_file(source.text):
            return [], []
        findings, ran = self._run_rules(source)
        findings = one_for_each_fault(findings, self._settings.ignored_for(self._path))
        if NOT_CHECKED in self._codes:
            cells = {cell.number: source.written[cell.start : cell.end] for cell in source.cells}
            for error in source.broken_cells:
                findings += self._unless_noqa(error, cells[error.cell or 0])
        suppressed: list[Finding] = []
        if self._obey_noqa:
            findings, suppressed = apply_noqas(source, findings, ran)
        if any(finding.fix for finding in findings):
            self._round_trips = source.round_trips
        return findings, suppressed

    def _run_rules(self, source: Source) -> tuple[list[Finding], set[str]]:
        ran = set(self._codes & {NOT_CHECKED, UNUSED_NOQA})
        findings: list[Finding] = []
        if self._codes == ran:
            return findings, ran
        settings = self._settings
        facts = analysis.analyse(source, self._reader, settings.source_roots, settings.module_bases)
        facts.torch_version = settings.torch_version
        for code in sorted(self._codes - ran - {WATCH_ONLY}):
            rule, seen = all_rules()[code], set()
            try:
                found = rule.load()().check(facts) if rule.may_find_something(facts) else ()
                for diagnostic in found:
                    if diagnostic.site.source is source and diagnostic.site.node not in seen:
                        seen.add(diagnostic.site.node)
                        findings.append(place(code, diagnostic))
            except (RecursionError, MemoryError):
                raise  # the file's depth or size, which `run` reports
            except Exception as error:
                self._errors.append(internal_error(f"rule {code}", error))
            else:
                ran.add(code)
        cut_short = {site.node for site in facts.unfinished if site.source is source}
        self._unfinished = place_unfinished(source, cut_short)
        return findings, ran

    def _refuse(self, error: SourceError) -> list[Finding]:
        text = "" if is_notebook(self._path) else self._best_effort_text()
        if NOT_CHECKED not in self._codes or skips_file(text):
            return []
        return self._unless_noqa(error, text)

    def _unless_noqa(self, error: SourceError, text: str) -> list[Finding]:
        line = "".join(text.split("\n", error.line)[error.line - 1 : error.line])
        if self._obey_noqa and any(noqa.covers(NOT_CHECKED) for noqa in find_noqas(line)):
            return []
        return [not_checked(str(self._path), error, None if "\0" in text else text)]

    def _best_effort_text(self) -> str:
        """Enough of a refused file to show the line and to find `skip-file`."""
        content = self._reader.text(self._path) if self._content is None else self._content
        if content is None and os.path.isfile(self._path):
            with contextlib.suppress(OSError), open(self._path, "rb") as file:
                content = file.read(MAX_FILE_SIZE)
        if isinstance(content, bytes):
            content = content.decode("utf-8-sig", "replace")
        return unify_newlines(content or "")
