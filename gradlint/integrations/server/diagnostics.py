"""Findings as the protocol's diagnostics."""

from collections.abc import Iterable
from pathlib import Path

from lsprotocol import types

from gradlint.engine.findings import Finding, Location, Note
from gradlint.integrations.server.buffers import Buffer, range_in_closed_file
from gradlint.report.text import printable
from gradlint.rules.catalogue import NOT_CHECKED


def diagnostic(
    finding: Finding, buffer: Buffer, others: Iterable[Buffer], *, shows_related: bool
) -> types.Diagnostic:
    """A client that cannot show related information gets the evidence in the message."""
    opened = {str(each.path): each for each in (*others, buffer)}

    def locate(at: Location) -> types.Location:
        if home := opened.get(at.path):
            return types.Location(home.uri, home.range(at))
        return types.Location(Path(at.path).as_uri(), range_in_closed_file(at, buffer.measure))

    related = [
        types.DiagnosticRelatedInformation(locate(at), printable(message))
        for at, message in finding.evidence
    ]
    spelled_out = () if shows_related else map(_in_words, finding.evidence)
    lines = [finding.message, *spelled_out, f"help: {finding.remedy}"]
    # Python's own tools already show a syntax error in red.
    is_notice = finding.code == NOT_CHECKED
    return types.Diagnostic(
        range=buffer.range(finding.location),
        message="\n".join(map(printable, lines)),
        severity=(
            types.DiagnosticSeverity.Information if is_notice else types.DiagnosticSeverity.Warning
        ),
        code=finding.code,
        source="gradlint",
        related_information=related if shows_related and related else None,
    )


def _in_words(note: Note) -> str:
    return f"{Path(note.location.path).name}:{note.location.line}: {note.message}"
