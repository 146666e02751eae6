"""Which rules to explain at a position."""

import re
from collections.abc import Iterable

from lsprotocol import types

from gradlint.engine.findings import Finding
from gradlint.integrations.server.buffers import Buffer
from gradlint.rules.catalogue import all_rules

_CODE = re.compile(r"\bGRD\d{3}\b")


def pages_at(position: types.Position, buffer: Buffer, findings: Iterable[Finding]) -> str:
    """The pages of the findings there, and of a code written there, as in a `noqa` comment."""
    spans = [(finding.code, buffer.range(finding.location)) for finding in findings]
    line = buffer.lines[position.line] if position.line < len(buffer.lines) else ""
    for found in _CODE.finditer(line):
        ends = (types.Position(position.line, buffer.measure(line[:at])) for at in found.span())
        spans.append((found[0], types.Range(*ends)))
    codes = dict.fromkeys(code for code, span in spans if span.start <= position < span.end)
    return "\n---\n\n".join(all_rules()[code].page for code in codes if code in all_rules())
