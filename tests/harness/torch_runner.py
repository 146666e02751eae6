"""Run fixtures under torch, each in a process of its own, paying for the import once."""

import json
import subprocess
import sys
from pathlib import Path


class TorchRunner:
    def __init__(self):
        server = Path(__file__).with_name("fork_server.py")
        self._server = subprocess.Popen(
            [sys.executable, "-B", server], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self._server.communicate()

    def error_of(self, fixture):
        """What the program raises, as `ExceptionType: message`; None if it ends cleanly."""
        request = {"main": str(fixture.main), "pytest": fixture.headers.get("run") == "pytest"}
        print(json.dumps(request), file=self._server.stdin, flush=True)
        reply = self._server.stdout.readline()
        assert reply, "the process that runs fixtures has ended"
        return json.loads(reply)
