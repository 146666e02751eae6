"""Collecting and showing results during `pytest --gradlint`."""

import contextlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pytest

from gradlint.verify import output
from gradlint.verify.result import Result, result_from
from gradlint.verify.running.interception import Interceptor
from gradlint.verify.settings import Settings


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.results: list[Result] = []
        self._test: str | None = None
        settings = Settings(allow=tuple(config.getoption("gradlint_allow")))
        undo = contextlib.ExitStack()
        undo.enter_context(Interceptor(settings, self._add, carry_on=False).installed())
        config.add_cleanup(undo.close)

    def _add(self, result: Result) -> None:
        result.test = self._test
        self.results.append(result)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._test = nodeid

    def pytest_sessionfinish(self) -> None:
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput["gradlint"] = [asdict(result) for result in self.results]

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        for fields in getattr(node, "workeroutput", {}).get("gradlint", []):
            result = result_from(fields)
            # Every worker of xdist imports every file, and repeats the checks at its top level.
            if result.test or result not in self.results:
                self.results.append(result)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if hasattr(self.config, "workeroutput"):
            return
        terminalreporter.section("gradlint")
        for result in self.results:
            if not result.ok or result.gradient != "correct" or self.config.option.verbose > 0:
                terminalreporter.line(output.as_text(result))
        terminalreporter.line(output.summary(self.results))
        if path := self.config.getoption("gradlint_json"):
            try:
                Path(path).write_text(output.as_json(self.results) + "\n", encoding="ascii")
            except OSError as error:
                terminalreporter.line(f"cannot write {path}: {error.strerror}", red=True)
