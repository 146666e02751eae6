"""One line a finding, as flake8 prints it."""

from collections.abc import Sequence

from gradlint.engine.findings import Finding
from gradlint.report.paths import place
from gradlint.report.text import printable


def render(findings: Sequence[Finding]) -> str:
    return "".join(f"{place(f.location)}: {f.code} {printable(f.message)}\n" for f in findings)
