"""The shapes that recurrent layers, attention and transformers give, mostly inside tuples."""

from __future__ import annotations

from gradlint.analysis.torch import geometry
from gradlint.analysis.torch.shapes import (
    SEQUENCES,
    last_sizes,
    replace_last,
    set_shape,
    set_tail,
    shape_of,
)
from gradlint.analysis.torch.tables.layers import RETURN_TUPLES
from gradlint.analysis.trace.data import TENSOR, Data, Size
from gradlint.analysis.trace.values import as_int


def of_call(step: Data) -> None:
    name = geometry.class_of(step.layer)
    if name in ("RNNCell", "GRUCell"):
        replace_last(step, step.operand, [geometry.size(step, "hidden_size")])
    elif name.startswith(("TransformerEncoder", "TransformerDecoder")) and step.operand:
        # An encoder may strip the padding that a mask names.
        if name != "TransformerEncoder" or len(step.arguments.values()) == 1:
            step.rank, step.shape = step.operand.rank, step.operand.shape
        else:
            replace_last(step, step.operand, [None, *last_sizes(step.operand, 1)])


def of_part(part: Data, whole: Data) -> bool:
    """Give an item of such a layer's result its shape. Return whether it is one."""
    call, path = whole, [as_int(part.argument(1))]
    if whole.op == "getitem" and whole.rank is None and whole.operand is not None:
        call, path = whole.operand, [as_int(whole.argument(1)), *path]
    if call.op not in RETURN_TUPLES or call.layer is None or call.rank is not None:
        return False
    name = geometry.class_of(call.layer)
    if name == "MultiheadAttention":
        if path == [0]:
            query = call.argument(0, "query")
            replace_last(part, query, [geometry.size(call, "embed_dim")])
    elif name == "LSTMCell":
        if path in ([0], [1]):
            replace_last(part, call.operand, [geometry.size(call, "hidden_size")])
    elif path == [0] and name in ("RNN", "GRU", "LSTM"):
        _outputs(part, call)
    elif path in ([[1, 0], [1, 1]] if name == "LSTM" else [[1]] * (name in ("RNN", "GRU"))):
        _state(part, call, geometry.size(call, "hidden_size") if path == [1, 1] else _width(call))
    # The outputs for a packed sequence are packed too.
    if part.rank is not None and call.inputs and call.inputs[0].kind == TENSOR:
        part.kind = TENSOR
    return True


def _width(call: Data) -> Size | None:
    is_plain = geometry.number(call, "proj_size", 0) == 0
    return geometry.size(call, "hidden_size" if is_plain else "proj_size")


def _for_each_direction(call: Data, size: Size | None) -> Size | None:
    is_two_way = geometry.flag(call, "bidirectional")
    return size if is_two_way is False else 2 * size if is_two_way and type(size) is int else None


def _outputs(part: Data, call: Data) -> None:
    steps, _ = last_sizes(call.operand, 2)
    replace_last(part, call.operand, [steps, _for_each_direction(call, _width(call))])
    part.detail = SEQUENCES if geometry.flag(call, "batch_first") else None


def _state(part: Data, call: Data, width: Size | None) -> None:
    shape, batch_first = shape_of(call.operand), geometry.flag(call, "batch_first")
    count = _for_each_direction(call, geometry.number(call, "num_layers", 1))
    if shape is None or len(shape) not in (2, 3):
        set_tail(part, [None, width])
    else:
        batch = None if batch_first is None else shape[not batch_first]
        set_shape(part, [count, *[batch] * (len(shape) - 2), width])
