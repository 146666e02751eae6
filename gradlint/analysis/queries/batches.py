"""Batches from a DataLoader whose dataset is in sight."""

from __future__ import annotations

from typing import NamedTuple

import libcst as cst

from gradlint.analysis.syntax.bindings import callee_name
from gradlint.analysis.syntax.project import mentions
from gradlint.analysis.torch.batches import item_of, loader_of, may_be_changed, whole_dataset
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.data import Data, alternatives, data_in, leaves
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import lineage
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import UNKNOWN, Func, Instance, Value, as_int, is_none

_MOVING = ("to", "cuda", "device", "type_as", "type")


class Field(NamedTuple):
    """One member of a loader's batch. `tensor` is its column, if that is a TensorDataset's."""

    loader: Data
    tensor: Value | None
    # What any other dataset gives for it.
    sample: Value | None = None


def field(facts: Facts, step: Data) -> Field | None:
    """Return what `batch[0]` or `batch["x"]` is, unless the loader or dataset may convert it."""
    batch = step.operand if step.op == "getitem" else None
    loader = loader_of(batch) if batch else None
    if batch is None or loader is None or may_be_changed(facts, batch, step):
        return None
    if loader.arguments.loose is not None or len(loader.arguments.positional) > 3:
        return None
    if "collate_fn" in loader.arguments.keywords or is_none(loader.arguments.get(1, "batch_size")):
        return None
    dataset = whole_dataset(loader.argument(0, "dataset") or UNKNOWN)
    if type(dataset) is Data and dataset.op == "utils.data.TensorDataset":
        columns: dict[int | None, Value] = dict(enumerate(dataset.arguments.positional))
        column = columns.get(as_int(step.argument(1)))
        return None if column is None else Field(loader, column)
    sample = item_of(facts.samples.get(loader, UNKNOWN), step.argument(1))
    is_moved = any(_may_move(each) for data in data_in(sample) for each in lineage(data))
    is_plain = not is_moved and all(map(_stays_on_the_cpu, alternatives(dataset)))
    kept = dataset.store.values() if type(dataset) is Instance else ()
    is_stale = any(type(each) is Data and each.born > loader.born for each in kept)
    return Field(loader, None, None if is_stale else sample) if is_plain else None


def _stays_on_the_cpu(dataset: Value) -> bool:
    if type(dataset) is Instance and type(dataset.cls) is Class:
        bases = dataset.cls.outside
        if not all(type(base) is Name and base.root == "torch" for base in bases):
            return False
        given = [dataset, *dataset.arguments.values(), *dataset.store.values()]
    elif type(dataset) is Data and callee_name(dataset.site).startswith("torchvision.datasets."):
        given = dataset.arguments.values()
    else:
        return False
    steps = [step for value in given for data in data_in(value) for step in lineage(data)]
    held = [*given, *(leaf for step in steps for leaf in _given_to(step))]
    return not any(map(_may_move, [*held, *steps]))


def _given_to(step: Data) -> list[Value]:
    return [leaf for value in step.arguments.values() for leaf in leaves(value)]


def _may_move(value: Value) -> bool:
    if type(value) is Func:
        return mentions(value.source.code(value.node), *_MOVING)
    if type(value) is Instance and type(value.cls) is Class:
        return any(mentions(each.source.code(each.node), *_MOVING) for each in value.cls.lineage)
    if type(value) is not Data:
        return False
    # What a caller out of sight hands in, or a file holds, may be on any device.
    is_handed_in = type(value.site.node) is cst.Param or value.op == "load"
    is_moved = value.op in ("move", "to", "cuda") or "device" in value.arguments.keywords
    return is_handed_in or is_moved
