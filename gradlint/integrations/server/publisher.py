"""When to check, and what to tell the editor."""

import asyncio
import contextlib
import time

from lsprotocol import types
from pygls.capabilities import get_capability  # type: ignore[attr-defined]
from pygls.lsp.server import LanguageServer

from gradlint.engine.findings import Finding, internal_error
from gradlint.integrations.server.buffers import Buffer
from gradlint.integrations.server.checker import Checker, Report
from gradlint.integrations.server.diagnostics import diagnostic
from gradlint.report.text import printable

# Edits that come during a check are taken together, so this need only span one burst of messages.
_DEBOUNCE_SECONDS = 0.003
_POLL_SECONDS = 0.5
# Half-typed code rarely parses. For this long after a key, the editor keeps what it shows.
_TYPING_SECONDS = 1.0


class Publisher:
    def __init__(self, server: LanguageServer, checker: Checker) -> None:
        self._server = server
        self._checker = checker
        self._woken = asyncio.Event()
        self._edited_at: dict[str, float] = {}
        self._sent: dict[str, types.PublishDiagnosticsParams] = {}
        self._rendered: dict[str, Report] = {}
        self._complaints: set[str] = set()

    def wake(self) -> None:
        self._woken.set()

    def edited(self, uri: str) -> None:
        self._edited_at[uri] = time.monotonic()
        self.wake()

    def closed(self, uri: str) -> None:
        self._edited_at.pop(uri, None)
        self._rendered.pop(uri, None)
        if self._sent.pop(uri, None):
            self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
        self.wake()

    def diagnostic(self, finding: Finding, buffer: Buffer) -> types.Diagnostic:
        capability = "text_document.publish_diagnostics.related_information"
        related = get_capability(self._server.client_capabilities, capability, False)
        others = self._checker.buffers.values()
        return diagnostic(finding, buffer, others, shows_related=bool(related))

    async def run(self) -> None:
        while True:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._woken.wait(), _POLL_SECONDS)
            self._woken.clear()
            try:
                await self._catch_up()
            except Exception as error:  # ending here would leave a server that only seems alive
                self._complain({internal_error("the server", error)})

    async def _catch_up(self) -> None:
        while True:
            while (wait := _DEBOUNCE_SECONDS - self._since_edit(*self._edited_at)) > 0:
                await asyncio.sleep(wait)
            if uri := self._checker.most_urgent():
                await self._checker.report(uri)
            reports = self._checker.reports.values()
            for report in reports:
                self._publish(report)
            if uri is None:
                self._complain({report.bad_settings for report in reports if report.bad_settings})
                return

    def _since_edit(self, *uris: str) -> float:
        never = float("-inf")
        return time.monotonic() - max((self._edited_at.get(u, never) for u in uris), default=never)

    def _publish(self, report: Report) -> None:
        buffer, result = report.buffer, report.result
        if report is self._rendered.get(buffer.uri):
            return
        is_unparsed = bool(result.findings) and not result.parsed_parts
        is_being_typed = is_unparsed and self._since_edit(buffer.uri) < _TYPING_SECONDS
        if is_being_typed or buffer is not self._checker.buffers[buffer.uri]:
            return
        diagnostics = [self.diagnostic(finding, buffer) for finding in report.findings]
        params = types.PublishDiagnosticsParams(buffer.uri, diagnostics, buffer.version)
        self._rendered[buffer.uri] = report
        if params != self._sent.get(buffer.uri):
            self._sent[buffer.uri] = params
            self._server.text_document_publish_diagnostics(params)

    def _complain(self, complaints: set[str]) -> None:
        """Each is shown once, for as long as it lasts."""
        for complaint in sorted(complaints - self._complaints):
            self._server.window_show_message(
                types.ShowMessageParams(
                    types.MessageType.Error, f"gradlint: {printable(complaint)}"
                )
            )
        self._complaints = complaints
