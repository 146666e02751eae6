"""The process that checks buffers. It keeps parsed imports warm, and may die by itself."""

import asyncio
import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO, NamedTuple, cast

from gradlint.engine.findings import Result, Tensor, internal_error
from gradlint.engine.starting import take_over_process
from gradlint.integrations.server.stamps import Stamp, StampedFiles
from gradlint.rules.catalogue import all_rules
from gradlint.settings import Settings, SettingsError
from gradlint.sources.neighbours import Neighbours

_MOST_SECONDS = 60
# With our own search path: the working folder holds the user's code, which must not be imported.
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Job(NamedTuple):
    path: Path
    text: str
    settings: Settings
    overlay: Mapping[Path, str]
    neighbours: Neighbours | None = None
    # It asks what is known of the tensors, and not for findings.
    describes: bool = False


class Answer(NamedTuple):
    result: Result
    stamps: Mapping[str, Stamp]
    tensors: tuple[Tensor, ...] = ()


class WorkerLost(Exception):
    """Why a job got no answer."""


class Worker:
    """Takes one job at a time, and starts afresh after a crash."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            command = [sys.executable, "-c", _START, *sys.path]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self._process

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(OSError), process:  # closes the pipes, and waits
                process.kill()

    async def run(self, job: Job) -> Answer:
        """Raises WorkerLost, or the engine's SettingsError."""
        try:
            process = self.start()
        except OSError as error:
            raise WorkerLost(f"no process could be started to check it ({error})") from None
        exchange = asyncio.to_thread(_exchange, process, job)
        answer = None
        try:
            answer = await asyncio.wait_for(exchange, _MOST_SECONDS)
        except asyncio.TimeoutError:
            raise WorkerLost(f"checking it took more than {_MOST_SECONDS} seconds") from None
        finally:
            if answer is None:  # also when cancelled: a late answer would pass for the next job's
                self.stop()
        if answer is None:
            status = process.returncode
            cause = (status < 0 and signal.strsignal(-status)) or f"exit status {status}"
            raise WorkerLost(f"the process that was checking it crashed ({cause})")
        if isinstance(answer, SettingsError):
            raise answer
        return answer


def _exchange(process: subprocess.Popen[bytes], job: Job) -> Answer | SettingsError | None:
    try:
        _send(job, cast(IO[bytes], process.stdin))
        answer: Answer | SettingsError = pickle.load(cast(IO[bytes], process.stdout))
    except (OSError, EOFError, ValueError, pickle.UnpicklingError):
        return None
    return answer


def _send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _description(job: Job, files: StampedFiles) -> Answer:
    from gradlint.engine.tensors import describe

    try:
        return Answer(Result(), {}, describe(job.path, job.text, job.settings, files))
    except Exception as error:
        return Answer(Result(errors=(internal_error("the description of tensors", error),)), {})


def serve() -> None:
    """Answer jobs from stdin until the server closes it, or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server answers Ctrl-C
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    take_over_process()
    from gradlint.engine.check import check, preload

    preload(frozenset(all_rules()))
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            job: Job = pickle.load(sys.stdin.buffer)
            files = StampedFiles(job.overlay)
            if job.describes:
                _send(_description(job, files), answers)
                continue
            try:
                result = check(
                    job.path,
                    job.text,
                    settings=job.settings,
                    files=files,
                    neighbours=job.neighbours,
                )
                _send(Answer(result, files.stamps), answers)
            except SettingsError as error:
                _send(error, answers)
    os._exit(0)  # nobody is left to flush to
