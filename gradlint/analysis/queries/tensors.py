"""Whether the code shows that a value is a tensor, and not an object with the same methods."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis.queries import spelling
from gradlint.analysis.syntax.bindings import imported_callee
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import ARRAY, META, MODULE, NUMBER, TENSOR, Data
from gradlint.analysis.trace.graph import attribute_read, first_version, reach

_OWN = ops.MAKERS - {"new"} | words("parameter buffer saved")
_HANDING_ON = ops.STAND_INS | words("getitem data join")
_TELLING = ops.TENSOR_ONLY_METHODS - words("chunk unbind") | {"dim"}


def is_tensor(value: Data, besides: Data | None = None) -> bool:
    """Whether torch makes it, or it is declared or used as one. `besides` is no such use."""
    if value.kind in (ARRAY, NUMBER, META, MODULE):
        return False
    sources = reach([first_version(value)], _takes_its_type_from)
    return any(_is_made_as_one(each) or _is_used_as_one(each, besides) for each in sources)


def _takes_its_type_from(step: Data) -> list[Data]:
    if step.op == "join" or step.op in ops.ARITHMETIC or step.op in ops.COMPARISONS:
        given = list(step.inputs)
    else:
        passes = step.op in _HANDING_ON or step.op in ops.ROWS or step.op in ops.MOVES | ops.CASTS
        given = [step.operand] if passes and step.operand and step.op != "item" else []
    return [first_version(each) for each in given if each.kind not in (ARRAY, NUMBER)]


def _is_made_as_one(step: Data) -> bool:
    source, node = step.site
    if type(node) is cst.Param:
        declared = source.code(node.annotation.annotation) if node.annotation else ""
        return declared.removeprefix("Optional[").strip("]\"'").endswith("Tensor")
    if step.op == "getitem" and step.operand is not None:
        return spelling.method_name(step.operand) == "parameters"
    if step.op == "attribute":
        name = attribute_read(step)
        has_data = any(user.op == "data" for user in step.users)
        return name == "grad" or (name in ("weight", "bias") and has_data)
    return step.op in _OWN or (step.kind == TENSOR and takes_only_tensors(step))


def _is_used_as_one(value: Data, besides: Data | None) -> bool:
    uses = (u for u in value.users if u.operand is value and u.op not in ops.MAKERS)
    return any(takes_only_tensors(u) for u in uses if besides is None or u.site != besides.site)


def takes_only_tensors(step: Data) -> bool:
    """Whether it is a layer, a function of torch, or a method that only tensors have."""
    if step.op in _TELLING and type(step.site.node) is cst.Call:
        return True
    if step.op not in ops.ROWS:
        # An accelerator's or a scaler's `backward` takes the loss.
        count = len(step.arguments.values())
        return (step.op == "size" and count == 2) or (step.op == "backward" and count == 1)
    return step.layer is not None or imported_callee(step.site).startswith("torch.")
