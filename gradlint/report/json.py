"""One array of findings, for scripts."""

import json
from collections.abc import Sequence

from gradlint.engine.findings import Finding, Location
from gradlint.report.paths import shown


def render(findings: Sequence[Finding]) -> str:
    return json.dumps([_finding(finding) for finding in findings], indent=2) + "\n"


def _finding(finding: Finding) -> dict[str, object]:
    fix = finding.fix
    return {
        "code": finding.code,
        "name": finding.name,
        "message": finding.message,
        "remedy": finding.remedy,
        **_start(finding.location),
        "end_line": finding.location.end_line,
        "end_column": finding.location.end_column,
        "evidence": [{**_start(at), "message": message} for at, message in finding.evidence],
        "fix": fix and {**fix._asdict(), "edits": [edit._asdict() for edit in fix.edits]},
    }


def _start(at: Location) -> dict[str, object]:
    return {"path": shown(at.path), "cell": at.cell, "line": at.line, "column": at.column}
