"""Reaching checks through pytest."""

import os
import sys
from collections.abc import Generator
from typing import Any

from gradlint.verify.experiments.error import cause_of
from gradlint.verify.running.job import Channel, Job
from gradlint.verify.settings import CannotRun


def run(job: Job, channel: Channel) -> None:
    try:
        import pytest
    except ImportError:
        raise CannotRun(f"{sys.executable} has no pytest, which test targets need") from None

    class Watcher:
        @pytest.hookimpl(hookwrapper=True)
        def pytest_cmdline_main(self, config: Any) -> Generator[None, None, None]:
            # Checks in xdist's workers would go unseen.
            config.option.numprocesses, config.option.dist = 0, "no"
            yield

        def pytest_runtest_logstart(self, nodeid: str) -> None:
            channel.send("test", name=nodeid)

        def pytest_exception_interact(self, node: Any, call: Any) -> None:
            error = call.excinfo.value
            if call.when == "collect":
                cause = cause_of(error.__cause__ or error)
                place = {"path": cause.path or str(node.path), "line": cause.line}
                channel.send("error", message=cause.message, clean=False, **place)
            else:
                channel.send("test-failed", message=cause_of(error).message)

    sys.path.insert(0, os.getcwd())  # As `python -m pytest` does.
    options = ["-q", "-p", "no:faulthandler", "--continue-on-collection-errors"]
    status = pytest.main([*job.targets, *options, *job.arguments], plugins=[Watcher()])
    if status in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR):
        raise CannotRun("pytest could not run these tests; its own message is above")
    if status == pytest.ExitCode.INTERRUPTED:
        channel.send("error", message="pytest was interrupted", clean=False, path=None, line=None)
