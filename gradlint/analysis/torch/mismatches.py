"""Sizes that are known to differ where torch needs them equal."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gradlint.analysis.torch import batches, geometry
from gradlint.analysis.torch.shapes import as_size, last_sizes, listed, shape_of
from gradlint.analysis.torch.tables import layers, ops
from gradlint.analysis.torch.tables.signatures import RANKS
from gradlint.analysis.trace.data import TENSOR, Data, Size
from gradlint.analysis.trace.values import Seq, Value, as_int


class Mismatch(NamedTuple):
    """`operands` are the tensors at fault, each with the axis if one is, counted from the end.

    `message` is a template, with a numbered field for the shape of each.
    """

    message: str
    remedy: str
    operands: list[tuple[Data, int | None]]
    # Whether the remedy is an argument of the layer's constructor.
    is_in_layer: bool = False
    # The sizes that a view asks for, which fill the field of this name.
    asked: tuple[Size | None, ...] = ()


def of(step: Data) -> Mismatch | None:
    check = CHECKS.get(step.op)
    is_shaped = check is not None and any(each.rank is not None for each in step.inputs)
    return check(step) if check and is_shaped else None


def _differ(one: Size | None, other: Size | None) -> bool:
    return type(one) is int and type(other) is int and one != other


def _tensor(value: Value | None) -> Data | None:
    return value if type(value) is Data and value.kind == TENSOR else None


def _of_layer(step: Data) -> Mismatch | None:
    given, name = step.operand, geometry.class_of(step.layer)
    if given is None or step.layer is None or geometry.is_altered(step):
        return None
    shape, ranks = shape_of(given), RANKS.get(name)
    if shape is not None and ranks and len(shape) not in ranks:
        wanted = " or ".join(map(str, ranks))
        remedy = "add the missing axis" if len(shape) < ranks[0] else "flatten or drop an axis"
        message = f"this {name} takes {wanted} axes, and gets {{0}}"
        return Mismatch(message, f"{remedy}, or use the layer for that rank", [(given, None)])
    for parameter, axis, expected in _widths(step, name, shape and len(shape) or 0):
        actual = last_sizes(given, -axis)[0]
        if _differ(expected, actual):
            what = "features" if axis == -1 and not name.startswith("Batch") else "channels"
            message = f"this {name} expects {expected} {what}, and gets {{0}}"
            remedy = f"{parameter} should be {actual}, or the input has to change"
            return Mismatch(message, remedy, [(given, axis)], is_in_layer=True)
    return None


def _widths(step: Data, name: str, rank: int) -> Iterator[tuple[str, int, Size | None]]:
    """Yield each argument of a layer that must be a size of its input, its axis and its value."""
    if step.op in ops.CONVOLUTIONS:
        yield "in_channels", -1 - int(step.op[-2]), geometry.size(step, "in_channels")
    elif step.op in ("layer_norm", "rms_norm"):
        given = geometry.setting(step, "normalized_shape")
        sizes = listed([given or Value()]) or ()
        for axis, size in enumerate(sizes, -len(sizes)):
            label = f"normalized_shape[{axis}]" if len(sizes) > 1 else "normalized_shape"
            yield label, axis, as_size(size)
    elif step.op in ("batch_norm", "group_norm"):
        # Without weights, it may take any number of channels.
        parameter = "num_features" if step.op == "batch_norm" else "num_channels"
        rank = rank or (RANKS[name][0] if len(RANKS.get(name, ())) == 1 else 0)
        if rank > 1 and (geometry.setting(step, "affine") is None or geometry.flag(step, "affine")):
            yield parameter, 1 - rank, geometry.size(step, parameter)
    else:
        for parameter in ("in_features", "input_size", "embed_dim", "d_model"):
            yield parameter, -1, geometry.size(step, parameter)


def _of_product(step: Data) -> Mismatch | None:
    left, right = _tensor(step.operand), _tensor(step.argument(1, ops.ROWS[step.op].parameters[1]))
    if left is None or right is None or len(right.shape or ()) < 2 - (right.rank == 1):
        return None
    axis = -1 if right.rank == 1 else -2
    columns, rows = last_sizes(left, 1)[0], last_sizes(right, -axis)[0]
    if not _differ(columns, rows):
        return None
    return Mismatch(
        "{0} cannot be multiplied by {1}",
        f"the {rows} of the second should be {columns}: transpose or resize one of them",
        [(left, -1), (right, axis)],
    )


def _of_joining(step: Data) -> Mismatch | None:
    given, dim = step.argument(0, "tensors"), step.argument(1, "dim")
    dim = dim or step.arguments.keywords.get("axis")
    if type(given) is not Seq or not given.exact:
        return None
    # `cat` skips a tensor of shape (0,), which one of unknown length may be.
    shaped = [(t, s) for t in given.items if type(t) is Data and (s := shape_of(t)) is not None]
    if step.op == "cat":
        shaped = [(t, s) for t, s in shaped if len(s) != 1 or (type(s[0]) is int and s[0])]
    along = 0 if dim is None else as_int(dim)
    if not shaped or (along is None and step.op == "cat"):
        return None
    first, wanted = shaped[0]
    free = (along or 0) % max(len(wanted), 1) if step.op == "cat" else None
    for other, shape in shaped[1:]:
        if len(shape) != len(wanted):
            remedy = f"the second should have {len(wanted)} axes too"
            return _unjoinable(step, first, other, None, remedy)
        for axis, (one, two) in enumerate(zip(wanted, shape, strict=True)):
            if axis != free and _differ(one, two):
                remedy = f"axis {axis} of the second should be {one}, not {two}"
                return _unjoinable(step, first, other, axis - len(shape), remedy)
    return None


def _unjoinable(step: Data, first: Data, other: Data, axis: int | None, remedy: str) -> Mismatch:
    message = f"{step.op} cannot join {{0}} and {{1}}"
    return Mismatch(message, remedy, [(first, axis), (other, axis)])


def _of_elementwise(step: Data) -> Mismatch | None:
    one, other = _tensor(step.operand), _tensor(step.argument(1, ops.ROWS[step.op].parameters[1]))
    if one is None or other is None:
        return None
    pairs = zip(reversed(one.shape or ()), reversed(other.shape or ()), strict=False)
    for back, (first, second) in enumerate(pairs, 1):
        if _differ(first, second) and 1 not in (first, second):
            return Mismatch(
                "{0} and {1} do not broadcast",
                f"axis {-back} of the second should be {first} or 1, not {second}",
                [(one, -back), (other, -back)],
            )
    return None


def _of_classification(step: Data) -> Mismatch | None:
    scores, target = step.operand, step.argument(1, "target")
    rows, labels = shape_of(scores) or (), shape_of(target) or ()
    if scores is None or type(target) is not Data or len(rows) < 2 or not labels:
        return None
    if not _differ(rows[0], labels[0]):
        return None
    return Mismatch(
        "scores of shape {0} meet a target of shape {1}",
        f"the scores should have {labels[0]} rows, one for each target",
        [(scores, -len(rows)), (target, -len(labels))],
    )


def _of_reshape(step: Data) -> Mismatch | None:
    given, arguments = _tensor(step.operand), step.arguments
    shape, numbers = shape_of(given), listed(arguments.positional[1:], arguments.complete)
    if given is None or shape is None or not numbers:
        return None
    wanted = [as_size(number) for number in numbers]
    # What both have cancels out, and -1 takes whatever divides.
    left = [size for size in shape if type(size) is not int]
    for size in (size for size in wanted if type(size) is not int):
        if size not in left:
            return None
        left.remove(size)
    held, asked = (math.prod(n for n in sizes if type(n) is int) for sizes in (shape, wanted))
    is_free, asked = asked < 0, abs(asked)
    if not held or not asked or (held % asked == 0 if is_free else held == asked):
        return None
    # Rows may take several whole samples, but not one and a part of the next.
    are_rows = wanted[0] == -1 and left == list(shape[:1])
    are_rows = are_rows and batches.full_size(shape[0] if shape else None) not in wanted
    if left and not (are_rows and batches.is_batch(left[0]) and asked % held):
        return None
    message = "{0} does not fit into the shape {asked}"
    each = math.prod(size for size in shape[1:] if type(size) is int)
    if len(wanted) == 2 and len(shape) > 1 and wanted[0] in (-1, shape[0]):
        remedy = f"each sample has {each} elements, so {wanted[1]} should be {each}"
    else:
        remedy = f"the known sizes should {'divide' if is_free else 'multiply to'} {held}"
    return Mismatch(message, remedy, [(given, None)], asked=tuple(wanted))


CHECKS: dict[str, Callable[[Data], Mismatch | None]] = {
    **dict.fromkeys(layers.OPS, _of_layer),
    **dict.fromkeys(("matmul", "mm", "bmm", "mv"), _of_product),
    **dict.fromkeys(("cat", "stack"), _of_joining),
    **dict.fromkeys(ops.ARITHMETIC | ops.ELEMENTWISE_LOSSES, _of_elementwise),
    **dict.fromkeys(("cross_entropy", "nll_loss"), _of_classification),
    **dict.fromkeys(("view", "reshape"), _of_reshape),
}
