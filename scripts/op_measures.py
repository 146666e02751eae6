"""The experiments that fill in one row of the table of ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import chain

import numpy
import torch
import torch.nn.functional as F
from op_samples import Call, function_named, signature, tensors_in
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from gradlint.analysis.torch.tables import rows
from gradlint.analysis.torch.tables.families import ON_ANY_DEVICE, ON_ONE_DEVICE
from gradlint.analysis.trace.data import LOG_PROBABILITY, NON_NEGATIVE, PROBABILITY

_VALUES: list[Callable[[Tensor], Tensor]] = [
    *(torch.clone, torch.neg, torch.round, torch.abs),
    *(lambda t: t * 30, lambda t: t / 30, lambda t: -t.abs(), lambda t: -t.abs() / 30),
    *(lambda t: -t.round(), *[lambda t: (torch.randn_like(t) * 3).round()] * 4),
]
_DEVICE_TRIALS = 3
_SHAPE_TRIALS = 6
# Symbolic sizes let ops run whose result's size depends on the data.
_FAKING = FakeTensorMode(shape_env=ShapeEnv())


def measure(name: str, calls: list[Call]) -> rows.Op:
    parameters, keyword_only = signature(name, calls)
    calls = [call._replace(parameters=parameters) for call in calls]
    order = [*parameters, *keyword_only]

    def ordered(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(set(names), key=lambda n: (order.index(n) if n in order else 99, n)))

    refusals = _refusals(calls)
    bound = {n for n, refused in device_refusals(calls).items() if refused}
    bound |= ON_ONE_DEVICE.get(name, frozenset())
    differentiable = any(_with_grad(call) is not None for call in calls)
    return rows.Op(
        name=name,
        forms=_forms(name),
        parameters=parameters,
        operands=ordered(n for call in calls for n, _ in call.floats()),
        results=_results(calls),
        floats=_float_rule(calls),
        halves=_agreed(_outcomes(calls, torch.float16) | _outcomes(calls, torch.bfloat16)),
        integers=_dtype_rule(calls, torch.int32, torch.int64, torch.uint8),
        bools=_dtype_rule(calls, torch.bool),
        complexes=_dtype_rule(calls, torch.complex128),
        equal_dtypes=ordered(n for n, seen in refusals.items() if seen == {True}),
        often_equal_dtypes=ordered(n for n, seen in refusals.items() if len(seen) == 2),
        same_device=ordered(bound - ON_ANY_DEVICE.get(name, frozenset())),
        shape=_shape_rule(calls),
        view=_view(calls),
        draws=_how_often(_draws(call) for call in calls if _has_numbers(call)),
        differentiable=differentiable,
        saves=ordered(_saves(calls)),
        range=_range(calls) if differentiable else "",
    )


def _forms(name: str) -> tuple[str, ...]:
    is_method = function_named(name, Tensor) is not None
    has = {
        "function": function_named(name) or function_named(name, F),
        "method": is_method,
        "attribute": hasattr(Tensor, name) and not is_method,
        "in_place": hasattr(Tensor, f"{name}_") or hasattr(F, f"{name}_"),
        "array": hasattr(numpy.ndarray, name),
    }
    return tuple(form for form, present in has.items() if present)


def _how_often(seen: Iterable[bool]) -> str:
    answers = set(seen)
    return rows.ALWAYS if answers == {True} else rows.SOMETIMES if True in answers else ""


def _results(calls: list[Call]) -> str:
    results = [call.run() for call in calls]
    kinds = {
        "one" if isinstance(r, Tensor) else "several" if tensors_in(r) else "" for r in results
    }
    return kinds.pop() if len(kinds) == 1 else "either"


def _first_result(call: Call) -> Tensor | None:
    return next(iter(tensors_in(call.attempt())), None)


def _agreed(rules: set[str]) -> str:
    return next(iter(rules)) if len(rules) == 1 else ""


def _dtype_rule(calls: list[Call], *dtypes: torch.dtype) -> str:
    """Return what becomes of these dtypes, in the calls that take them."""
    seen = {dtype: _outcomes(calls, dtype) for dtype in dtypes}
    if any("int64" in outcomes for outcomes in seen.values()):
        seen.pop(torch.int64, None)  # there it reads as SAME
    outcomes = set().union(*seen.values())
    return _agreed(outcomes - {rows.RAISES} or outcomes)


def _outcomes(calls: list[Call], dtype: torch.dtype) -> set[str]:
    """Return what becomes of a dtype that all the operands have."""
    takes_floats = any(call.floats() for call in calls)
    seen = set()
    for call in calls:
        # An empty tensor never reaches the kernel.
        if not all(t.numel() for _, t in call.tensors()):
            continue
        if call.floats() or not call.tensors():
            given = call.with_floats(lambda _, t: t.to(dtype))
        elif not (takes_floats or dtype.is_floating_point or dtype.is_complex):
            given = call.changed(lambda _, t: t.to(dtype))
        else:
            continue
        outcome = given.attempt()
        if isinstance(outcome, Exception):
            seen.add(rows.RAISES)
        else:
            results = tensors_in(outcome)
            seen.add(_name_for(results[0].dtype, dtype) if results else "")
    return seen


def _name_for(result: torch.dtype, given: torch.dtype) -> str:
    if result == given:
        return rows.SAME
    if given.is_complex and result == given.to_real():
        return rows.REAL
    return rows.DEFAULT if result == torch.float32 else str(result).removeprefix("torch.")


def _mixtures(call: Call, one: torch.dtype, rest: torch.dtype) -> Iterator[tuple[str, int, Call]]:
    """Yield the call with each dimensioned operand in turn in another dtype than the others."""
    operands = call.floats()
    if len({id(t) for _, t in operands}) < 2 or not all(t.numel() for _, t in operands):
        return
    for position, (name, odd) in enumerate(operands):
        if odd.dim() and any(t.dim() for _, t in operands if t is not odd):
            yield name, position, _with_dtypes(call, [*[rest] * position, one], rest)


def _with_dtypes(call: Call, leading: list[torch.dtype], rest: torch.dtype) -> Call:
    dtypes = iter(leading)
    return call.with_floats(lambda _, t: t.to(next(dtypes, rest)))


def _refusals(calls: list[Call]) -> dict[str, set[bool]]:
    seen: dict[str, set[bool]] = {}
    for call in calls:
        if isinstance(call.with_floats(lambda _, t: t.double()).attempt(), Exception):
            continue
        for name, _, mixed in _mixtures(call, torch.float32, torch.float64):
            seen.setdefault(name, set()).add(isinstance(mixed.attempt(), Exception))
    return seen


def _float_rule(calls: list[Call]) -> str:
    rule = _dtype_rule(calls, torch.float64)
    if rule != rows.SAME:
        return rule
    if any(_dtype_of(call) not in (None, torch.float32) for call in calls if call.floats()):
        return ""
    fitting = {rows.SAME, rows.PROMOTED}
    for call in calls:
        if call.floats() and not call.tensors()[0][1].is_floating_point():
            fitting.discard(rows.SAME)
        for one, rest in ((torch.float32, torch.float64), (torch.float64, torch.float32)):
            for _, position, mixed in _mixtures(call, one, rest):
                dtype = _dtype_of(mixed)
                if dtype not in (None, rest if position else one):
                    fitting.discard(rows.SAME)
                if dtype != torch.float64:
                    fitting.discard(rows.PROMOTED)
    return max(fitting, default=rows.SHARED)


def _dtype_of(call: Call) -> torch.dtype | None:
    result = _first_result(call)
    return None if result is None else result.dtype


def device_refusals(calls: list[Call], real_device: str = "") -> dict[str, bool]:
    """Return whether each parameter is refused on the CPU alone. With no device, one is faked."""
    seen: dict[str, list[bool]] = {}
    for call in calls:
        tensors = call.tensors()
        if len(tensors) < 2 or not all(t.dim() and t.numel() for _, t in tensors):
            continue
        wanted = [i for i, (n, _) in enumerate(tensors) if len(seen.get(n, ())) < _DEVICE_TRIALS]
        if wanted and not _raises_apart(call, None, real_device):
            for position in wanted:
                refused = _raises_apart(call, position, real_device)
                seen.setdefault(tensors[position][0], []).append(refused)
    return {name: all(refused) for name, refused in seen.items()}


def _raises_apart(call: Call, left_behind: int | None, real_device: str) -> bool:
    positions = iter(range(len(call.tensors())))

    def place(_: str, tensor: Tensor) -> Tensor:
        device = "cpu" if next(positions) == left_behind else real_device or "cuda"
        if real_device:
            return tensor.to(device, copy=True)
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=device)

    with nullcontext() if real_device else _FAKING:
        outcome = call.changed(place).attempt()
    return isinstance(outcome, Exception)


def _reduced(call: Call, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    given = dict(call.named())
    dim = given.get("dim")
    dims = [dim] if isinstance(dim, int) else dim or range(len(shape))
    if not all(type(d) is int for d in dims):
        return None
    gone = {d % len(shape) for d in dims} if shape else set()
    keeps = given.get("keepdim")
    return tuple(1 if i in gone else n for i, n in enumerate(shape) if keeps or i not in gone)


def _shape_rule(calls: list[Call]) -> str:
    fitting = ["same", "broadcast", "scalar", "reduce", "loss", "rank"]
    if any(_first_result(call) is None or not call.tensors() for call in calls):
        return ""
    dimensioned = [call for call in calls if all(t.numel() > 1 for _, t in call.tensors())]
    others = (other for call in dimensioned[:_SHAPE_TRIALS] for other in _reshaped(call))
    for call in chain(calls, others):
        result, shapes = _first_result(call), [tuple(t.shape) for _, t in call.tensors()]
        given = dict(call.named())
        # Another overload, such as `std(x, unbiased)`, is not what the row describes.
        if result is None or type(given.get("dim")) is bool or not fitting:
            continue
        if len(call.args) > len(call.parameters) and "dim" in call.parameters:
            continue
        try:
            broadcast = tuple(torch.broadcast_shapes(*shapes))
        except RuntimeError:
            broadcast = None
        is_unreduced = given.get("reduction") == "none" or given.get("reduce") is False
        holds = {
            "same": result.shape == shapes[0],
            "broadcast": result.shape == broadcast,
            "scalar": result.shape == (),
            "reduce": result.shape == _reduced(call, shapes[0]) and len(shapes) == 1,
            "loss": "reduction" in call.parameters and (is_unreduced or result.shape == ()),
            "rank": result.dim() == len(shapes[0]),
        }
        fitting = [rule for rule in fitting if holds[rule]]
    return "loss" if "loss" in fitting else next(iter(fitting), "")


def _reshaped(call: Call) -> Iterator[Call]:
    """Yield calls with other shapes or fewer arguments. Many samples are square by chance."""
    changes: list[Callable[[Tensor], Tensor]] = [
        *(lambda t: t[1:], lambda t: t[..., 1:], lambda t: t[0], lambda t: t[:1]),
        *(lambda t: torch.stack([t, t]), lambda t: t[:, 1:] if t.dim() > 1 else t),
    ]
    names = list(dict.fromkeys(name for name, _ in call.tensors()))
    # Some CPU kernels write out of bounds when shapes do not fit.
    call = call.changed(lambda _, t: t.to("meta"))
    for change in changes:
        for chosen in [names, *([name] for name in names if len(names) > 1)]:
            yield _changing(call, chosen, change)
    if len(names) == 1 and tensors_in(call.args[:1]):
        yield call._replace(args=call.args[:1], kwargs={})


def _changing(call: Call, names: Iterable[str], change: Callable[[Tensor], Tensor]) -> Call:
    return call.changed(lambda name, t: change(t).contiguous() if name in names else t)


def _view(calls: list[Call]) -> str:
    shared = []
    scattered = [
        call.changed(lambda _, t: t.mT.contiguous().mT if t.dim() > 1 else t) for call in calls
    ]
    for call in [*calls, *scattered]:
        operand = next((t for _, t in call.tensors()), None)
        result = _first_result(call)
        if operand is None or result is None or not (operand.numel() and result.numel()):
            continue
        if result is operand:
            return rows.ITSELF
        shared.append(result.untyped_storage().data_ptr() == operand.untyped_storage().data_ptr())
    return _how_often(shared)


def _has_numbers(call: Call) -> bool:
    return all(t.numel() for t in tensors_in([call.run(), call.args]))


def _draws(call: Call) -> bool:
    before = torch.get_rng_state()
    call.run()
    return not torch.equal(before, torch.get_rng_state())


def _with_grad(call: Call) -> tuple[Call, Tensor] | None:
    """Return the call on operands that require grad, and a result that does too."""
    names = [n for n, t in call.tensors() if t.is_floating_point() or t.is_complex()]
    # Some refuse a statistic, a weight or a target that requires grad.
    for count in range(len(names), 0, -1):
        marked = _changing(call, names[:count], lambda t: t.detach().contiguous().requires_grad_())
        outcome = marked.attempt()
        if not isinstance(outcome, Exception):
            results = [each for each in tensors_in(outcome) if each.requires_grad]
            return (marked, results[0]) if results else None
    return None


def _frees_buffers(result: Tensor) -> bool | None:
    try:
        result.backward(torch.ones_like(result))
    except (RuntimeError, NotImplementedError):
        return None
    try:
        result.backward(torch.ones_like(result))
    except RuntimeError as error:
        return "second time" in str(error)
    return False


def _saves(calls: list[Call]) -> set[str]:
    operands = {name for call in calls for name, _ in call.floats()}
    kept: dict[str, bool] = {}
    has_backward = False
    for call in filter(_has_numbers, calls):
        run = _with_grad(call)
        if run is None or (frees := _frees_buffers(run[1])) is None:
            continue
        if not frees:
            return set()
        has_backward = True
        # `x * 2` keeps only the number.
        if not any(n in operands and isinstance(v, int | float) for n, v in call.named()):
            for name in [*dict(call.tensors()), "result"]:
                kept[name] = kept.get(name, True) and _minds_a_change(call, name)
    always = {name for name, is_kept in kept.items() if is_kept}
    return always or ({"internal"} if has_backward else set())


def _minds_a_change(call: Call, name: str) -> bool:
    run = _with_grad(call)
    assert run is not None
    marked, result = run
    torch.autograd.graph.increment_version(dict([*marked.tensors(), ("result", result)])[name])
    try:
        result.backward(torch.ones_like(result))
    except RuntimeError as error:
        return "inplace" in str(error)
    return False


def _variations(call: Call) -> Iterator[Call]:
    names = sorted({name for name, _ in call.floats()})
    for change in _VALUES:
        yield _changing(call, names, change)
    for name in names if len(names) > 1 else ():
        yield _changing(call, [name], torch.neg)


def _is_picked(call: Call) -> bool:
    result = _first_result(call)
    numbers = set(call.tensors()[0][1].flatten().tolist())
    return result is None or all(n in numbers or n != n for n in result.flatten().tolist())


def _range(calls: list[Call]) -> str:
    if all(call.floats() and _is_picked(call) for call in calls):
        complexes = (call.with_floats(lambda _, t: torch.complex(t, t + 1)) for call in calls)
        negatives = (call.with_floats(lambda _, t: -t) for call in calls)
        if all(map(_is_picked, [*complexes, *negatives])):
            return rows.PICKED
    if _results(calls) != "one":
        return ""
    low, high = 0.0, 0.0
    for varied in (each for call in calls for each in _variations(call)):
        result = _first_result(varied)
        if result is not None and not result.is_floating_point():
            return ""
        if result is not None and result.numel():
            numbers = result.nan_to_num(0.0)
            low, high = min(low, numbers.min().item()), max(high, numbers.max().item())
        if low < 0 < high:
            return ""
    if low == high:
        return ""
    return LOG_PROBABILITY if low < 0 else PROBABILITY if high <= 1 else NON_NEGATIVE
