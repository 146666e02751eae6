"""Keeps experiments away from `torch.compile`.

It gives up for good on code that it meets under a dispatch mode, and each dtype that an experiment
tries counts against its limit of recompilations. Either would change the user's later calls.
"""

import contextlib
import sys
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def compiler_aside() -> Iterator[None]:
    if "torch._dynamo" not in sys.modules:  # Nothing is compiled, and the import takes seconds.
        yield
    elif hasattr(torch.compiler, "set_stance"):
        with torch.compiler.set_stance("force_eager"):
            yield
    else:  # Before torch 2.6 the compiler can only be made to forget.
        try:
            yield
        finally:
            torch.compiler.reset()
