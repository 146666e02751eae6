"""Import torch, then fork for each request on stdin, and answer with what the program raised.

The server computes nothing itself: autograd refuses to run in a fork of a process that used it.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import sys
from pathlib import Path

import pytest

TIME_LIMIT_SECONDS = 60
# Optimizers and gradcheck import the last two on first use, which takes seconds.
PRELOADED = ("numpy", "torch", "torch._dynamo", "torch.fx.experimental.symbolic_shapes")


class FirstError:
    """A pytest plugin that keeps the first exception."""

    error = None

    def pytest_exception_interact(self, call):
        self.error = self.error or call.excinfo.value


def run_tests(main):
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    os.environ.pop("PYTEST_ADDOPTS", None)
    first = FirstError()
    options = ["-c", os.devnull, "-p", "no:cacheprovider", "--assert=plain", "--tb=no", "-x"]
    folder = [f"--rootdir={main.parent}", f"--confcutdir={main.parent}"]
    status = pytest.main([*options, *folder, str(main)], plugins=[first])
    if first.error:
        raise first.error
    if status:
        raise SystemExit(f"pytest ended with {status!r}")


def error_of(request):
    main = Path(request["main"])
    os.chdir(main.parent)
    sys.path[0], sys.argv = str(main.parent), [str(main)]
    try:
        if request["pytest"]:
            run_tests(main)
        else:
            runpy.run_path(str(main), run_name="__main__")
    except BaseException as error:
        return f"{type(error).__name__}: {error}"
    return None


def answer_in_child(request):
    signal.alarm(TIME_LIMIT_SECONDS)
    replies = os.fdopen(os.dup(1), "w")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    print(json.dumps(error_of(request)), file=replies, flush=True)


def serve():
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()  # or a collection in a child would copy every page
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            answered = False
            try:
                answer_in_child(json.loads(line))
                answered = True
            finally:
                os._exit(0 if answered else 1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status:
            print(json.dumps(f"ProcessDied: exit status {status}"), flush=True)


if __name__ == "__main__":
    serve()
