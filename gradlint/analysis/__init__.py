"""What a file's code means: names, classes, values, and facts about torch."""

from __future__ import annotations

from pathlib import Path

from gradlint.analysis.facts import Facts
from gradlint.analysis.interpreter.entries import run_file
from gradlint.analysis.interpreter.following import mentions_gradcheck
from gradlint.analysis.interpreter.machine import Machine
from gradlint.analysis.project import Project
from gradlint.sources.reader import Reader
from gradlint.sources.source import Source


def analyse(source: Source, reader: Reader, source_roots: tuple[Path, ...] = ()) -> Facts:
    """Interpret one file. Other files are read through `reader`, and only on demand."""
    project = Project(source, reader, source_roots)
    deep = mentions_gradcheck(source.text)
    facts = Facts(source, project)
    run_file(Machine(facts, deep=deep))
    if facts.gradchecks and not deep:
        # A wrapper in another file led to a gradcheck, which needs the deeper run.
        facts = Facts(source, project)
        run_file(Machine(facts, deep=True))
    return facts
