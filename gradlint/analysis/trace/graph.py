"""Walking the graph of what was computed from what."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar, cast

from gradlint.analysis.trace.data import TENSOR, Data
from gradlint.analysis.trace.values import ORIGINAL

T = TypeVar("T")


def first_version(data: Data) -> Data:
    """Return the node that made a tensor, before any change in place."""
    original = data if data.cell is None else data.cell[ORIGINAL]
    assert type(original) is Data
    return original


def next_versions(data: Data) -> list[Data]:
    """Return the changes in place that are made to this version of a tensor."""
    return [user for user in data.users if user.cell is data.cell is not None]


def attribute_read(step: Data) -> str:
    """Return the name of the attribute that a step reads from an opaque value or a tensor."""
    return step.detail[0] if step.op == "attribute" and type(step.detail) is tuple else ""


def reach(starts: Iterable[Data], step: Callable[[Data], Iterable[Data]]) -> Iterator[Data]:
    """Yield each node that repeated steps lead to, nearest first, the starts included."""
    seen = dict.fromkeys(starts)
    queue = list(seen)
    for data in queue:
        yield data
        for following in step(data):
            if following not in seen:
                seen[following] = None
                queue.append(following)


def nearest(
    start: Data, step: Callable[[Data], Iterable[Data]], test: Callable[[Data], T | None]
) -> T | None:
    """Return the first true result of `test` among the nodes that `reach` would yield.

    Each node remembers its answer, so that asking from every node costs one walk in all. The graph
    must be finished, and `step` and `test` must be the same functions at each call.
    """
    key = (step, test)
    pending: list[tuple[Data, list[Data] | None]] = [(start, None)]
    while pending:
        data, following = pending.pop()
        answers = data.answers = data.answers or {}
        if following is not None:
            found = [answer for each in following if (answer := (each.answers or {})[key])]
            if found:
                distance, result = min(found, key=lambda answer: answer[0])
                answers[key] = (distance + 1, result)
        elif key not in answers:
            result = test(data)
            answers[key] = (0, result) if result else None
            if not result:
                following = list(step(data))
                pending += [(data, following), *((each, None) for each in following)]
    answer = (start.answers or {})[key]
    return None if answer is None else cast(T, answer[1])


def lineage(data: Data) -> Iterator[Data]:
    """Yield a value and everything that it was computed from."""
    return reach([data], lambda node: node.inputs)


def consumers(data: Data) -> list[Data]:
    """Return the operations that take a value's contents, not only its shape or dtype."""
    return [user for user in data.users if data in user.inputs]


def is_certain_tensor(data: Data) -> bool:
    """Whether torch made it. A parameter that is used as a tensor may be None on another path."""
    if data.options:
        return all(type(option) is Data and is_certain_tensor(option) for option in data.options)
    return data.kind == TENSOR and (data.dtype is not None or data.requires_grad is not None)
