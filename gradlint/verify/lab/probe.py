"""The user's function at one precision and device, repeatable, on working copies."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from gradlint.verify.lab import conditions
from gradlint.verify.lab.copies import (
    Copier,
    Variable,
    overlaps_itself,
    stored_values,
    with_strides_of,
)
from gradlint.verify.lab.sandbox import Sandbox
from gradlint.verify.lab.sites import call_user
from gradlint.verify.lab.survey import Survey
from gradlint.verify.lab.tensors import (
    flat,
    is_continuous,
    is_narrow,
    joined,
    label,
    leaves,
    map_tensors,
    same,
    storage_of,
    tensors_in,
)

Shift = Sequence[tuple[Variable, Tensor]]
# Entered around each call, and told whether the call is a perturbed one.
Wrapper = Callable[[bool], AbstractContextManager[Any]]

_MOST_SURVEYS = 100
_ALWAYS_RESET = 4096  # Larger tensors are reset between calls only if they were seen to change.


class Probe:
    """`error` holds what the function raised, if it cannot run this way."""

    def __init__(
        self,
        sandbox: Sandbox,
        dtype: torch.dtype | None = None,
        *,
        device: str | None = None,
        widen: bool = False,
        separate: bool = False,
        keep: Callable[[Tensor], bool] = lambda tensor: False,
    ) -> None:
        self.sandbox = sandbox
        self.subject = sandbox.subject
        self.dtype = dtype
        self.widen = widen
        self.wrappers: list[Wrapper] = []
        self.generator = torch.Generator().manual_seed(sandbox.settings.seed)
        self.error: Exception | None = None
        self.clones_inputs = False
        self.backward_repeats = True
        self.changed: list[Tensor] = []
        # The relative rounding error of the least precise op between inputs and outputs.
        self.epsilon = 0.0
        self._target = device or sandbox.device
        self._separate = separate
        self._keep = keep
        self._skipped: set[int] = set()
        self._explore()

    def _explore(self) -> None:
        """Call and copy in turns, until the function reads nothing that has not been copied."""
        sandbox = self.sandbox
        for tensor in tensors_in(self.subject.inputs):
            if tensor.is_leaf and tensor.layout is torch.strided:
                sandbox.hold(tensor)
        self._copy()
        completed = 0
        for _ in range(_MOST_SURVEYS):
            known = len(sandbox.held)
            self._survey()
            completed += self.error is None
            fresh = list(sandbox.held.values())[known:]
            if fresh:
                self._copy()
                # A function that leaves new tensors behind on each call would never settle.
                if completed < 3 and any(self._converted(h.tensor, h.data) for h in fresh):
                    continue
            if self.error and "in-place" in str(self.error) and not self.clones_inputs:
                self.clones_inputs = True
                continue
            break
        self.variables = list(self._variables())
        tensors = [t for t in self.outputs if t.requires_grad] + [v.values for v in self.variables]
        self.epsilon = max((torch.finfo(tensor.dtype).eps for tensor in tensors), default=0.0)

    def _converted(self, tensor: Tensor, original: Tensor) -> bool:
        copy = self._copies[id(tensor)]
        return (copy.dtype, copy.device) != (original.dtype, original.device)

    def _survey(self) -> None:
        protected = {key for i, copy in self._copies.items() for key in (i, storage_of(copy))}
        self.survey = Survey(self.sandbox, protected)
        self.error, self.outputs, self._skipped = None, [], set()
        try:
            outputs = self.call(watch=self.survey.watching())
            self._skipped = {i for i, t in enumerate(outputs) if id(t) in self.survey.exempt}
            self.outputs = [
                t.detach().clone().requires_grad_(t.requires_grad)
                for i, t in enumerate(outputs)
                if i not in self._skipped
            ]
            del outputs
        except Exception as error:
            self.error = error
        self.survey.finish()
        for tensor, values, base in self._state:
            if not same(values, base) and not any(tensor is known for known in self.changed):
                self.changed.append(tensor)
        self._choose_resets()

    def _copy(self) -> None:
        copier = Copier(self.dtype, self._target)
        self._copies: dict[int, Tensor] = {}
        self._stand_ins: dict[int, Tensor] = {}
        self._state: list[tuple[Tensor, Tensor, Tensor]] = []
        inputs = {id(tensor): tensor for tensor in tensors_in(self.subject.inputs)}
        owners = {key: held.tensor for key, held in self.sandbox.held.items()} | inputs
        for key, tensor in owners.items():
            held = self.sandbox.held.get(key)
            before = self.subject.values.get(key)
            if held is None:  # An input that is no leaf, or sparse, is replaced by a new leaf.
                copy = with_strides_of(tensor, copier.alone(tensor if before is None else before))
                self._stand_ins[key] = copy.detach().requires_grad_(tensor.requires_grad)
            elif self._separate or overlaps_itself(held.data):
                copy = copier.alone(held.data, not self._keep(tensor))
            else:
                copy = copier.sharing(held.data, not self._keep(tensor))
                if before is not None and before.shape == copy.shape:
                    copy.copy_(before)
            self._copies[key] = copy
        for key, tensor in owners.items():
            values = stored_values(self._copies[key])
            self._state.append((self._stand_ins.get(key, tensor), values, values.clone()))
        self.inputs = map_tensors(lambda t: self._stand_ins.get(id(t), t), self.subject.inputs)
        self._on_cuda = any(copy.is_cuda for copy in self._copies.values())
        self._choose_resets()
        self.sandbox.active = None

    def _choose_resets(self) -> None:
        changed = {id(tensor) for tensor in self.changed}
        self._resets = [
            (values, base)
            for tensor, values, base in self._state
            if id(tensor) in changed or values.numel() <= _ALWAYS_RESET
        ]

    def _variables(self) -> Iterator[Variable]:
        positions: dict[int, int] = {}
        for position, argument in enumerate(self.inputs):
            for tensor in tensors_in(argument):
                positions.setdefault(id(tensor), position)
        padding = {
            id(module._parameters.get("weight")): module.padding_idx
            for module in self.sandbox.modules
            if isinstance(module, nn.Embedding | nn.EmbeddingBag)
        }
        for tensor, values, base in sorted(self._state, key=lambda s: id(s[0]) not in positions):
            key = id(tensor)
            used = key in positions or (
                isinstance(tensor, nn.Parameter) and key in self.survey.read
            )
            if used and tensor.requires_grad and values.numel():
                yield Variable(tensor, values, base, positions.get(key), padding.get(key))

    @property
    def device(self) -> str:
        kinds = {copy.device.type for copy in self._copies.values()} - {"cpu"}
        return min(kinds, default="cpu")

    @property
    def narrow_inputs(self) -> list[tuple[str, torch.dtype]]:
        """The checked inputs that the user gave in less than float64."""
        inputs = self.subject.inputs[: len(self.subject.inputs) - self.subject.incoming]
        held = self.sandbox.held
        return [
            (self.subject.name_of(position), dtype)
            for position, argument in enumerate(inputs)
            for tensor in tensors_in(argument)
            if tensor.requires_grad
            and is_narrow(
                dtype := held[id(tensor)].data.dtype if id(tensor) in held else tensor.dtype
            )
        ]

    @property
    def changes_inputs(self) -> bool:
        inputs = {id(tensor) for tensor in tensors_in(self.inputs)}
        return self.clones_inputs or any(id(tensor) in inputs for tensor in self.changed)

    @property
    def wobble(self) -> float:
        """By what share two runs may differ because CUDA adds in no fixed order."""
        return min(1e4 * self.epsilon, max(1e-3, 4 * self.epsilon)) if self._on_cuda else 0.0

    def name_of(self, variable: Variable) -> str:
        name = self.sandbox.name_of(variable.tensor)
        if name is None and variable.position is not None:
            return self.subject.name_of(variable.position)
        return name or "parameter"

    def output_label(self, row: int) -> str:
        for number, output in enumerate(self.outputs):
            size = output.numel() * (1 + output.is_complex())
            if row < size:
                name = "output" if self.subject.order == 1 else "gradient"
                name += str(number) if len(self.outputs) > 1 else ""
                return label(name, tuple(output.shape), output.is_complex(), row)
            row -= size
        return "output"

    def weights(self, size: int) -> Tensor:
        """Random signs, with magnitudes near one so that no element goes unweighted."""
        draw = torch.rand(size, dtype=torch.float64, generator=self.generator, device="cpu") - 0.5
        return draw.add_(draw.sign(), alpha=0.4).mul_(1.1)

    def activate(self) -> None:
        if self.sandbox.active is self:
            return
        for key, held in self.sandbox.held.items():
            with contextlib.suppress(RuntimeError):  # Some subclasses refuse; they stay as is.
                held.tensor.data = self._copies.get(key, held.data)
        self.sandbox.active = self

    def rewind(self) -> None:
        self.activate()
        self.sandbox.rewind_modules()
        for values, base in self._resets:
            values.copy_(base)

    def kernels(self) -> AbstractContextManager[Any]:
        if not self._on_cuda:
            return contextlib.nullcontext()
        return conditions.exact_cuda(any(isinstance(m, nn.RNNBase) for m in self.sandbox.modules))

    def call(
        self,
        shift: Shift = (),
        *,
        watch: AbstractContextManager[Any] | None = None,
        keep_state: bool = False,
        keep_generators: bool = False,
    ) -> list[Tensor]:
        """The float outputs. The caller undoes the shift, as `values` does."""
        if not keep_state:
            self.rewind()
        if not keep_generators:
            self.sandbox.rewind_generators()
        for variable, step in shift:
            variable.values.add_(step.view(variable.values.shape).to(variable.values))
        inputs = map_tensors(Tensor.clone, self.inputs) if self.clones_inputs else self.inputs
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.kernels())
            if self.widen:
                stack.enter_context(conditions.widened())
            for wrapper in self.wrappers:
                stack.enter_context(wrapper(bool(shift)))
            if watch is not None:
                stack.enter_context(watch)
            result = call_user(self.subject.function, inputs)
        outputs = [
            torch.tensor(leaf, dtype=torch.float64) if isinstance(leaf, float) else leaf
            for leaf in leaves(result)
            if isinstance(leaf, float) or (isinstance(leaf, Tensor) and is_continuous(leaf))
        ]
        return [output for i, output in enumerate(outputs) if i not in self._skipped]

    def values(self, shift: Shift = (), **options: Any) -> Tensor:
        """All outputs, as one float64 vector."""
        try:
            return joined([flat(output) for output in self.call(shift, **options)])
        finally:
            for variable, _ in shift:
                variable.values.copy_(variable.base)

    def backward(self, outputs: list[Tensor], weights: Tensor) -> list[Tensor | None]:
        """What autograd gives each variable, for these weights on the flat outputs."""
        roots, incoming, start = [], [], 0
        for output in outputs:
            size = output.numel() * (1 + output.is_complex())
            part = weights[start : start + size].clone()  # A backward may write into it.
            start += size
            if output.requires_grad:
                part = torch.view_as_complex(part.view(-1, 2)) if output.is_complex() else part
                roots.append(output if output.layout is torch.strided else output.to_dense())
                incoming.append(part.view(output.shape).to(output.device, output.dtype))
        if not roots or not self.variables:
            return [None] * len(self.variables)
        wanted = [variable.tensor for variable in self.variables]
        with self.kernels():
            found = torch.autograd.grad(roots, wanted, incoming, True, allow_unused=True)
        return list(found)

    def flat_backward(self, outputs: list[Tensor], weights: Tensor) -> list[Tensor]:
        found = self.backward(outputs, weights)
        return [v.flat_gradient(g) for v, g in zip(self.variables, found, strict=True)]

    def gradients(self, weights: Tensor) -> list[Tensor]:
        return self.flat_backward(self.call(), weights)

    def jacobian_rows(self, weights: Iterable[Tensor]) -> list[Tensor]:
        """For each variable, a matrix with a row for each of the weights."""
        outputs = self.call()
        rows: list[list[Tensor]] = []
        for row in weights:
            if not self.backward_repeats:
                outputs = self.call()
            rows.append(self.flat_backward(outputs, row))
            if len(rows) == 1 and self.backward_repeats:
                self.backward_repeats = self._repeats(outputs, row, rows[0])
        return [torch.stack(block) for block in zip(*rows, strict=True)]

    def _repeats(self, outputs: list[Tensor], weights: Tensor, first: list[Tensor]) -> bool:
        try:
            return same(joined(first), joined(self.flat_backward(outputs, weights)), self.wobble)
        except Exception:  # It used up what the forward pass saved.
            return False

    @contextlib.contextmanager
    def moved(self, shift: Shift) -> Iterator[None]:
        """Work at another point for a while."""
        self.rewind()
        saved = [(values, base, base.clone()) for _, values, base in self._state if shift]
        for variable, step in shift:
            variable.values.add_(step.view(variable.values.shape).to(variable.values))
        for values, base, _ in saved:
            base.copy_(values)
        try:
            yield
        finally:
            for values, base, before in saved:
                values.copy_(base.copy_(before))

    @contextlib.contextmanager
    def wrapped(self, wrapper: Wrapper) -> Iterator[None]:
        self.wrappers.append(wrapper)
        try:
            yield
        finally:
            self.wrappers.remove(wrapper)
