"""Counts: the closing lines of a run, and `--statistics`."""

import json
from collections import Counter
from collections.abc import Sequence

from gradlint.engine.findings import Finding
from gradlint.report.text import counted
from gradlint.rules.catalogue import all_rules


def summary(findings: Sequence[Finding], files: int, fixed: int, baselined: int) -> str:
    if not files:
        return "No Python files or notebooks to check."
    parts = [f"{fixed} fixed"] if fixed else []
    parts.append(counted(len(findings), "finding") if findings else "no findings")
    parts[-1] += " left" if fixed else ""
    parts += [f"{baselined} in the baseline"] if baselined else []
    lines = [f"Checked {counted(files, 'file')}: {', '.join(parts)}."]
    safe = sum(1 for finding in findings if finding.fix and finding.fix.safe)
    unsafe = sum(1 for finding in findings if finding.fix) - safe
    if safe:
        more = f", and {unsafe} more with --unsafe-fixes" if unsafe else ""
        lines.append(f"{safe} fixable with --fix{more}.")
    elif unsafe:
        lines.append(f"{unsafe} fixable with --fix --unsafe-fixes.")
    return "\n".join(lines)


def statistics(findings: Sequence[Finding], as_json: bool) -> str:
    counts = Counter(sorted(finding.code for finding in findings)).most_common()
    fixable = Counter(finding.code for finding in findings if finding.fix)
    rules = all_rules()
    if as_json:
        rows = [
            {"code": code, "name": rules[code].name, "count": count, "fixable": fixable[code]}
            for code, count in counts
        ]
        return json.dumps(rows, indent=2) + "\n"
    width = len(str(counts[0][1])) if counts else 0
    return "".join(f"{count:>{width}}  {code}  {rules[code].name}\n" for code, count in counts)
