"""`--add-noqa`: a comment on each line that has a finding."""

from pathlib import Path

from gradlint.engine.findings import Finding, Result
from gradlint.engine.headroom import with_headroom
from gradlint.engine.locating import place_edit
from gradlint.fixes.splicing import apply_edits
from gradlint.fixes.writing import read_as_checked, save
from gradlint.rules.catalogue import NOT_CHECKED, UNUSED_NOQA
from gradlint.sources.files import is_notebook
from gradlint.sources.noqa import add_noqas
from gradlint.sources.store import build_source


def silence(path: Path, result: Result) -> tuple[int, list[Finding]]:
    """Return how many lines were changed, and the findings that are left. Raises FixError."""
    # A comment would hide that a file goes unchecked, or only excuse another comment.
    wanted = [f for f in result.findings if f.code not in (NOT_CHECKED, UNUSED_NOQA)]
    unchecked = [finding for finding in result.findings if finding.code == NOT_CHECKED]
    if not wanted:
        return 0, unchecked
    old = read_as_checked(path, result)
    source = with_headroom(lambda: build_source(old, str(path), len(old)).whole())
    lines = [(source.line_start(f.location.line, f.location.cell), f.code) for f in wanted]
    edits = [edit and place_edit(source, edit) for edit in add_noqas(source.text, lines)]
    made = list(dict.fromkeys(filter(None, edits)))
    if made:
        save(path, old, apply_edits(old, made, notebook=is_notebook(path)))
    return len(made), unchecked + [f for f, edit in zip(wanted, edits, strict=True) if not edit]
