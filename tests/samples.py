"""Small programs with one known finding each."""

import json

# GRD101 at 4:1, with evidence on line 3.
FLOAT32_CHECK = """\
import torch

x = torch.randn(3, requires_grad=True)
torch.autograd.gradcheck(torch.sin, (x,))
"""

# GRD402 at 7:16, with an unsafe fix.
DROPOUT = """\
import torch
import torch.nn.functional as F


class Net(torch.nn.Module):
    def forward(self, x):
        return F.dropout(x, 0.5)
"""
DROPOUT_FIXED = DROPOUT.replace("0.5)", "0.5, training=self.training)")

# GRD205, with a safe fix on line 12.
SAVED = """\
import torch


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.save_for_backward(v)
        return v * v

    @staticmethod
    def backward(ctx, grad):
        v = ctx.saved_tensors
        return grad.mul(v.mul(2))
"""
SAVED_FIXED = SAVED.replace("v = ctx", "(v,) = ctx")

# GRD201 at 5:5, with a safe fix that the file below, which works today, would not survive.
LEGACY = """\
import torch


class Sign(torch.autograd.Function):
    def forward(self, x):
        return x.sign()
"""
LEGACY_FIXED = LEGACY.replace("def forward(self", "@staticmethod\n    def forward(ctx")
USES_LEGACY_BY_HAND = "from ops import Sign\ny = Sign().forward(x)\n"

# With `helpers.py` holding MAKE_FLOAT32, this has GRD101 at 4:1.
USES_HELPER = """\
import torch
from helpers import make

torch.autograd.gradcheck(torch.sin, (make(),))
"""
MAKE_FLOAT32 = """\
import torch


def make():
    return torch.randn(3, dtype=torch.float32, requires_grad=True)
"""
MAKE_FLOAT64 = MAKE_FLOAT32.replace("float32", "float64")

# Overflows the native parser's stack, out of sight of the scan for limits.
PARSER_KILLER = 'x = f"{' + "a+" * 60_000 + 'a}"\n'


def notebook(*cells, language="python", **dump_options):
    """A notebook's JSON. A cell that starts with `md:` is markdown."""
    document = {
        "cells": [
            {
                "cell_type": "markdown" if cell.startswith("md:") else "code",
                "metadata": {},
                "source": cell.splitlines(keepends=True),
            }
            for cell in cells
        ],
        "metadata": {"kernelspec": {"language": language}},
        "nbformat": 4,
        "nbformat_minor": 4,
    }
    return json.dumps(document, **{"indent": 1, **dump_options})
