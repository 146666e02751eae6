"""An instance of a Function was called, as was done before torch 0.2."""

import traceback

import torch

from gradlint.verify.lab.sites import site_of
from gradlint.verify.result import Cause


def explain(error: Exception) -> list[Cause]:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not frames or frames[-1].f_code is not torch.autograd.Function.__call__.__code__:
        return []
    name = type(frames[-1].f_locals["self"]).__name__
    return [
        site_of(error).cause(
            "legacy-function",
            f"an instance of the Function `{name}` was called, which torch no longer allows",
            f"make forward and backward static methods, and call {name}.apply(...)",
        )
    ]
