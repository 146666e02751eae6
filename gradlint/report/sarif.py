"""SARIF 2.1.0, for code scanning."""

import json
import os
from collections.abc import Sequence
from urllib.parse import quote

from gradlint import __version__
from gradlint.engine.findings import Finding, Location, Repair, TextEdit
from gradlint.report.paths import in_repository, position
from gradlint.rules.catalogue import RuleInfo, all_rules

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_LONGEST_DESCRIPTION = 1024

_Object = dict[str, object]


def render(findings: Sequence[Finding]) -> str:
    rules = [_rule(rule) for rule in all_rules().values()]
    run = {
        "tool": {"driver": {"name": "gradlint", "version": __version__, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": [_result(finding) for finding in findings],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(rule: RuleInfo) -> _Object:
    why = rule.docstring.partition("## Why it matters")[2].strip().partition("\n\n")[0]
    return {
        "id": rule.code,
        "name": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": " ".join([rule.summary, *why.split()])[:_LONGEST_DESCRIPTION]},
        "help": {"text": rule.page, "markdown": rule.page},
        "defaultConfiguration": {"level": "warning", "enabled": not rule.opt_in},
    }


def _result(finding: Finding) -> _Object:
    at = finding.location
    result: _Object = {
        "ruleId": finding.code,
        "ruleIndex": list(all_rules()).index(finding.code),
        "level": "warning",
        "message": _message(at, f"{finding.message}\nhelp: {finding.remedy}"),
        "locations": [_location(at)],
    }
    if finding.evidence:
        result["relatedLocations"] = [
            {"id": number, **_location(where), "message": _message(where, text)}
            for number, (where, text) in enumerate(finding.evidence, 1)
        ]
    # Edits to a cell are not edits to the JSON file that holds it.
    if finding.fix and not at.cell:
        result["fixes"] = [_fix(finding.fix, at.path)]
    return result


def _message(at: Location, text: str) -> _Object:
    # `[text](target)` would be a link.
    text = text.replace("](", "\\](")
    return {"text": f"{position(at)}: {text}" if at.cell else text}


def _location(at: Location) -> _Object:
    region = _region(Location(at.path, None, 1, 1, 1, 2) if at.cell else at)
    return {"physicalLocation": {"artifactLocation": _artifact(at.path), "region": region}}


def _artifact(path: str) -> _Object:
    file = in_repository(path)
    return {"uri": file.as_uri() if file.is_absolute() else quote(os.fsencode(file.as_posix()))}


def _region(at: Location | TextEdit) -> _Object:
    return {
        "startLine": at.line,
        "startColumn": at.column,
        "endLine": at.end_line,
        "endColumn": at.end_column,
    }


def _fix(fix: Repair, path: str) -> _Object:
    replacements = [
        {"deletedRegion": _region(edit), "insertedContent": {"text": edit.text}}
        for edit in fix.edits
    ]
    return {
        "description": {"text": fix.title},
        "artifactChanges": [{"artifactLocation": _artifact(path), "replacements": replacements}],
        "properties": {"safe": fix.safe},
    }
