"""The calls of custom Functions, recorded so that each can be run alone."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from gradlint.verify.lab.copies import as_leaf
from gradlint.verify.lab.modes import Handler, each_function, is_custom
from gradlint.verify.lab.sites import Site, current_site
from gradlint.verify.lab.subject import Subject, argument_names
from gradlint.verify.lab.tensors import map_tensors, same, tensors_in


@dataclass
class Call:
    function: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    site: Site
    # The outputs that backward was asked about. It may well ignore the others.
    used: set[int] = field(default_factory=set)
    overwrites_input: bool = False
    marks_dirty: bool = False

    def alone(self) -> Subject:
        count = len(self.arguments)

        def apply(*arguments: Any) -> list[Any]:
            if self.marks_dirty or self.overwrites_input:
                arguments = map_tensors(Tensor.clone, arguments)
            keywords = dict(zip(self.keywords, arguments[count:], strict=True))
            result = self.function.apply(*arguments[:count], **keywords)
            outputs = result if isinstance(result, tuple) else (result,)
            return [outputs[number] for number in sorted(self.used)]

        inputs = self.arguments + tuple(self.keywords.values())
        names = argument_names(self.function)[:count]
        return Subject(
            apply, inputs, names + tuple(self.keywords) if len(names) == count else names
        )


@contextlib.contextmanager
def recording(calls: list[Call]) -> Iterator[None]:
    """`used` fills in when a backward pass follows."""

    def record(function: Any, args: Any, kwargs: dict[str, Any], proceed: Handler) -> Any:
        if not is_custom(function):
            return proceed(function, args, kwargs)
        copies = map_tensors(as_leaf, (args, kwargs))
        call = Call(function, copies[0], copies[1], current_site())
        result = proceed(function, args, kwargs)
        outputs = tensors_in(result)
        for before, after in zip(tensors_in(copies), tensors_in((args, kwargs)), strict=True):
            if any(after is output for output in outputs):
                call.marks_dirty = True
            elif after.requires_grad and not after.is_sparse:
                call.overwrites_input |= not same(before.detach(), after.detach())
        nodes = [output.grad_fn for output in outputs if output.grad_fn is not None]
        if nodes:
            nodes[0].register_prehook(
                lambda grads: call.used.update(i for i, g in enumerate(grads) if g is not None)
            )
            calls.append(call)
        return result

    with each_function(record):
        yield
