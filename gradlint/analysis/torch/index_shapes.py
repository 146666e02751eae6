"""The shape that indexing gives."""

from __future__ import annotations

from collections.abc import Sequence

from gradlint.analysis.torch.shapes import Sizes, derive, index_parts, is_number, is_slice, shape_of
from gradlint.analysis.torch.tables import dtypes, ops
from gradlint.analysis.trace.data import ARRAY, DIMENSIONED, NUMBER, TENSOR, Data, Size
from gradlint.analysis.trace.values import Const, Seq, Value, as_int, as_number, is_none

_MAX_DEPTH = 5


def of_item(data: Data, base: Data) -> None:
    parts = index_parts(data.argument(1))
    if base.rank is not None:
        derive(data, base, lambda shape: _indexed(shape, parts), drops=True)
    if data.rank is None and any(is_slice(part) or is_none(part) for part in parts):
        data.rank = DIMENSIONED


def lacks_an_axis(data: Data, base: Data) -> bool:
    """Whether a tensor with no axes is indexed along one, which raises."""
    parts = index_parts(data.argument(1))
    return _has_no_axes(base, _MAX_DEPTH) and any(map(_axes_taken, parts))


def _has_no_axes(value: Value, depth: int) -> bool:
    """A running total has no rank, since it starts as a number, but it has no axes either."""
    if type(value) is not Data:
        return as_number(value) is not None
    if value.kind == NUMBER or value.rank is not None:
        return value.kind == NUMBER or value.rank == 0
    parts = value.options or (value.arguments.values() if value.op in ops.ARITHMETIC else ())
    return bool(depth and parts) and all(_has_no_axes(part, depth - 1) for part in parts)


def _indexed(shape: Sizes, parts: Sequence[Value]) -> list[Size | None] | None:
    widths = [_axes_taken(part) for part in parts if not _is_ellipsis(part)]
    taken = sum(width or 0 for width in widths)
    tensors = sum(type(part) is Data and part.kind in (TENSOR, ARRAY) for part in parts)
    has_numbers = any(is_number(part) and _axes_taken(part) for part in parts)
    # Where several indexes are not slices, their axes are broadcast and may move.
    if None in widths or taken > len(shape) or (tensors and tensors + has_numbers > 1):
        return None
    sizes: list[Size | None] = []
    axis = 0
    for part in parts:
        width = len(shape) - taken if _is_ellipsis(part) else _axes_taken(part) or 0
        if _is_ellipsis(part):
            sizes += shape[axis : axis + width]
        elif type(part) is Seq:
            sizes.append(_sliced(shape[axis], part) if axis < len(shape) else None)
        elif is_none(part):
            sizes.append(1)
        elif type(part) is Data and part.kind in (TENSOR, ARRAY):
            sizes += [None] if part.dtype == "bool" else shape_of(part) or ()
        axis += width
    return [*sizes, *shape[axis:]]


def _is_ellipsis(part: Value) -> bool:
    return type(part) is Const and part.value is Ellipsis


def _axes_taken(part: Value) -> int | None:
    if type(part) is not Data:
        return 0 if is_none(part) else 1 if is_slice(part) or as_int(part) is not None else None
    if part.kind == NUMBER:
        return None if part.dtype == "bool" else 1
    if part.kind not in (TENSOR, ARRAY) or shape_of(part) is None:
        return None
    if part.dtype == "bool":
        return part.rank
    return 1 if part.dtype in dtypes.INTEGERS and part.dtype != "uint8" else None


def _sliced(size: Size | None, part: Seq) -> Size | None:
    if all(map(is_none, part.items)):
        return size
    bounds = [as_int(bound) for bound in part.items]
    known = all(b is not None or is_none(v) for b, v in zip(bounds, part.items, strict=True))
    if not known or not isinstance(size, int) or bounds[2] == 0 or not 0 <= size < 1 << 62:
        return None
    return len(range(size)[slice(*bounds)])
