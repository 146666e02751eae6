"""Working copies of tensors, and the variables that get perturbed."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gradlint.verify.lab.tensors import as_real, flat, is_continuous, label, storage_of

_COMPLEX = {torch.float32: torch.complex64, torch.float64: torch.complex128}


class Copier:
    """Copies whole storages, so that strides and shared memory stay as they were."""

    def __init__(self, dtype: torch.dtype | None, device: str | None) -> None:
        self.dtype = dtype
        self.device = device
        self._storages: dict[tuple[int, torch.dtype], Tensor] = {}

    def alone(self, tensor: Tensor, convert: bool = True) -> Tensor:
        dtype = tensor.dtype
        if convert and self.dtype and is_continuous(tensor):
            dtype = _COMPLEX[self.dtype] if tensor.is_complex() else self.dtype
        copy = tensor.detach().to(self.device or tensor.device, dtype, copy=True)
        return copy.coalesce() if copy.is_sparse else copy.resolve_conj().resolve_neg()

    def sharing(self, tensor: Tensor, convert: bool = True) -> Tensor:
        plain = type(tensor) is Tensor and tensor.layout is torch.strided
        if not plain or tensor.is_conj() or tensor.is_neg() or not tensor.numel():
            return self.alone(tensor, convert)
        key = storage_of(tensor), tensor.dtype
        if key not in self._storages:
            size = tensor.untyped_storage().nbytes() // tensor.element_size()
            self._storages[key] = self.alone(tensor.as_strided((size,), (1,), 0), convert)
        whole = self._storages[key]
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def overlaps_itself(tensor: Tensor) -> bool:
    if tensor.layout is not torch.strided or tensor.is_contiguous():
        return False
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def stored_values(tensor: Tensor) -> Tensor:
    """The tensor's numbers, as a real view that can be written without autograd noticing."""
    if tensor.layout is not torch.strided:
        tensor = tensor._values() if tensor.is_sparse else tensor.detach().values()
    return as_real(tensor.data)


@dataclass(eq=False)
class Variable:
    """An input or parameter whose gradient is in question."""

    tensor: Tensor
    values: Tensor
    base: Tensor
    position: int | None  # Among the arguments; None for a parameter.
    fixed_row: int | None = None  # An embedding's padding row gets no gradient, by design.

    @property
    def size(self) -> int:
        return self.values.numel()

    def free(self, direction: Tensor) -> Tensor:
        """The direction, without what must not move."""
        if self.fixed_row is not None:
            direction.view(self.values.shape)[self.fixed_row] = 0
        return direction

    def unit(self, column: int) -> Tensor:
        direction = torch.zeros(self.size, dtype=torch.float64, device="cpu")
        direction[column] = 1
        return self.free(direction)

    def label(self, name: str, column: int) -> str:
        is_complex = self.tensor.is_complex()
        shape = self.values.shape[:-1] if is_complex else self.values.shape
        return label(name, tuple(shape), is_complex, column)

    def flat_gradient(self, gradient: Tensor | None) -> Tensor:
        if gradient is None:
            return torch.zeros(self.size, dtype=torch.float64, device="cpu")
        if self.tensor.layout is torch.strided:
            return flat(gradient)
        # Numbering the stored values shows where each lies in the dense form.
        numbered = self.tensor.detach().clone()
        stored_values(numbered).copy_(torch.arange(1, self.size + 1).view(self.values.shape))
        return flat(gradient)[flat(numbered).argsort()[-self.size :]]


def with_strides_of(original: Tensor, values: Tensor) -> Tensor:
    """A backward can be right for contiguous input only, so a copy keeps the gaps too."""
    if original.layout is not torch.strided or overlaps_itself(original):
        return values
    if original.shape != values.shape or original.stride() == values.stride():
        return values
    size = 1 + sum(
        step * (n - 1) for step, n in zip(original.stride(), original.shape, strict=True)
    )
    return (
        values.new_zeros(max(size, 0)).as_strided(original.shape, original.stride()).copy_(values)
    )


def as_leaf(tensor: Tensor) -> Tensor:
    return with_strides_of(tensor, tensor.detach().clone()).requires_grad_(tensor.requires_grad)
