"""Workflow commands that GitHub Actions turns into annotations."""

from collections.abc import Sequence

from gradlint.engine.findings import Finding
from gradlint.report.paths import in_repository, place
from gradlint.report.text import printable


def render(findings: Sequence[Finding]) -> str:
    return "".join(f"{_annotation(finding)}\n" for finding in findings)


def _annotation(finding: Finding) -> str:
    at = finding.location
    properties: dict[str, object] = {
        "title": f"{finding.code} {finding.name}",
        "file": in_repository(at.path).as_posix(),
    }
    if at.cell:  # a cell's lines are not the file's
        properties |= {"line": 1}
    elif at.line == at.end_line:
        properties |= {"line": at.line, "col": at.column}
        properties |= {"endLine": at.end_line, "endColumn": at.end_column}
    else:
        properties |= {"line": at.line, "endLine": at.end_line}
    # The log shows only the message, so it names the place again.
    lines = [
        f"{place(at)}: {finding.code} {finding.message}",
        *(f"{place(where)}: {message}" for where, message in finding.evidence),
        f"help: {finding.remedy}",
    ]
    listed = ",".join(f"{key}={_property(str(value))}" for key, value in properties.items())
    return f"::error {listed}::" + _message("\n".join(lines))


def _message(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def _property(text: str) -> str:
    return _message(text).replace(":", "%3A").replace(",", "%2C")
