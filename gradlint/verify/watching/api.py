"""`with watch() as findings:`, for a notebook or a test."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from gradlint.engine.findings import Finding
from gradlint.rules.catalogue import WATCHED
from gradlint.settings import Options, SettingsFinder
from gradlint.verify.watching.placing import Placer
from gradlint.verify.watching.session import Session


@contextlib.contextmanager
def watch(
    *, select: Sequence[str] | None = None, ignore: Sequence[str] = ()
) -> Iterator[list[Finding]]:
    """Watch the code in the block, and fill the list with findings as they become known.

    The list is complete once the block has ended, even with an error. Make the model and the
    optimizer inside the block: some rules need to see that.
    """
    placer = Placer(SettingsFinder(Options(select=select, ignore=ignore), also_on=WATCHED))
    findings: list[Finding] = []
    troubles: list[str] = []

    def receive(event: str, **fields: Any) -> None:
        if event == "finding" and (finding := placer.finding(fields["report"])):
            findings.append(finding)
        elif event == "trouble":
            troubles.append(fields["message"])

    session = Session(receive)
    try:
        yield findings
    except BaseException as error:
        session.watcher.end(error)
        raise
    else:
        session.watcher.end(None)
    finally:
        session.remove()
    for trouble in troubles:
        warnings.warn(f"gradlint: {trouble}", RuntimeWarning, stacklevel=3)
