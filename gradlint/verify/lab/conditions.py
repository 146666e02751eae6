"""Process-wide switches that hold for the length of one call."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from gradlint.verify.lab.modes import EachCall
from gradlint.verify.lab.tensors import is_narrow

_CASTS = {torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16}


@contextlib.contextmanager
def widened() -> Iterator[None]:
    """Wherever the code asks for less than float64, it gets float64."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with EachCall(_widen_call):
            yield
    finally:
        torch.set_default_dtype(default)


def _widen_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function in _CASTS:
        return args[0].double()
    if function is torch.Tensor.view:  # With a dtype, this reads bits anew.
        return function(*args, **kwargs)
    return function(*map(_widen, args), **{key: _widen(value) for key, value in kwargs.items()})


def _widen(value: Any) -> Any:
    if isinstance(value, torch.dtype) and is_narrow(value):
        return torch.complex128 if value.is_complex else torch.float64
    return value


@contextlib.contextmanager
def exact_cuda(recurrent: bool) -> Iterator[None]:
    """No TF32, whose ten-bit products look like a wrong gradient, and no cuDNN for recurrent
    layers, where it has no backward in eval mode and keeps dropout state of its own."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    with contextlib.ExitStack() as undo:

        def switch(owner: Any, name: str, value: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        try:
            precision = torch.get_float32_matmul_precision()
            if precision != "highest":
                undo.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
            switch(cudnn, "allow_tf32", False)
        except RuntimeError:  # Once the newer switches have been used, torch refuses the older.
            for owner in (matmul, getattr(cudnn, "conv"), getattr(cudnn, "rnn")):  # noqa: B009
                switch(owner, "fp32_precision", "ieee")
        switch(cudnn, "benchmark", False)
        if recurrent:
            switch(cudnn, "enabled", False)
        yield
