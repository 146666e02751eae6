from collections.abc import Iterator

import libcst as cst

from gradlint.analysis.queries import (
    custom_functions,
)
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.torch.tables import dtypes
from gradlint.analysis.trace.data import META, NUMBER, TENSOR, Data
from gradlint.analysis.trace.facts import CustomFunction, Facts
from gradlint.analysis.trace.values import Value, is_none
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import editing, legacy
from gradlint.rules.repairs.function_uses import calls_of_backward
from gradlint.rules.repairs.vetting import vetted
from gradlint.sources.edits import Fix


class GradientCount(Rule):
    """A backward that returns the wrong number of gradients.

    ## Why it matters
    backward must return one value for each argument given to `apply`, `None` for those that are
    not tensors. Otherwise torch raises "returned an incorrect number of gradients", but only when
    backward first runs.

    ## Example
    ```python
    @staticmethod
    def forward(ctx, x, factor): ...
    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.factor
    ```

    ## Use instead
    ```python
        return grad * ctx.factor, None
    ```

    ## Silent on
    - Surplus `None`s at the end, and results of unknown length.
    - A Function whose outputs are all non-differentiable.
    - Optional inputs that no call passes, and branches that serve different calls.
    - A backward that only returns None, where a compiled kernel fills the outputs.
    - A call to one of several Functions, chosen by a test.

    ## Fix
    Adds the missing `None`s. Safe: backward raised before. Offered where all the arguments left
    over are known not to be tensors, the length of every `return` is known, and nothing in the
    project may call this backward by hand.
    """

    code = "GRD203"
    name = "gradient-count"
    reads = "functions function_uses"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for function in facts.functions:
            if function.forward and custom_functions.backward_can_run(function):
                yield from self._returns(facts, function)
        for use in facts.function_uses:
            function = use.function
            if use.how != "apply" or not use.context.records_graph or use.context.expects_error:
                continue
            if use.arguments.contested:
                continue  # the test that chose the Function may also choose the arguments
            counts = [custom_functions.returned(result) for result in function.gradients]
            if not counts or None in counts or not custom_functions.backward_can_run(function):
                continue
            most = max(len(values or ()) for values in counts)
            given = len(use.arguments.positional) + len(use.arguments.keywords)
            # With fewer than the required inputs, the `return` is reported.
            if _required(function) <= most < given:
                yield self.finding(
                    use.arguments.site,
                    f"`apply` is given {given} arguments, but backward returns {_gradients(most)}",
                    remedy="return one value for each argument, None if it is not a tensor",
                    evidence=(
                        Evidence(r.site, "too few for this call") for r in function.gradients
                    ),
                    fix=_pad(facts, function, most, given),
                )

    def _returns(self, facts: Facts, function: CustomFunction) -> Iterator[Diagnostic]:
        assert function.forward is not None
        required, most = _required(function), len(function.parameters)
        has_star = isinstance(function.forward.node.params.star_arg, cst.Param)
        signature = Evidence(Site(function.forward.source, function.forward.node), "the inputs")
        for result in function.gradients:
            values = custom_functions.returned(result)
            if type(result.site.node) is cst.FunctionDef:
                # Where other paths return, this one is taken to be unreachable.
                if len(function.gradients) == 1 and custom_functions.computes_something(function):
                    yield self.finding(
                        result.site,
                        "backward returns nothing",
                        remedy="return one gradient for each input of forward",
                        evidence=[signature],
                    )
            elif values is not None and len(values) < required:
                yield self.finding(
                    result.site,
                    f"backward returns {_gradients(len(values))} for {required} inputs",
                    remedy="return one value for each input, None for those that are not tensors",
                    evidence=[signature],
                    fix=_pad(facts, function, len(values), required),
                )
            elif values is not None and not has_star and any(map(_is_tensor, values[most:])):
                yield self.finding(
                    result.site,
                    f"backward returns {_gradients(len(values))}, but forward takes only {most}",
                    remedy="return gradients only for the inputs of forward",
                    evidence=[signature],
                )


def _required(function: CustomFunction) -> int:
    # With `setup_context`, torch fills in the defaults first.
    fills_defaults = function.cls.defines("setup_context")
    return sum(fills_defaults or parameter.default is None for parameter in function.parameters)


def _gradients(count: int) -> str:
    return "1 gradient" if count == 1 else f"{count} gradients"


def _is_tensor(value: Value) -> bool:
    return type(value) is Data and value.kind == TENSOR and not value.options


def _pad(facts: Facts, function: CustomFunction, have: int, needed: int) -> Fix | None:
    calls = [
        u.arguments for u in facts.function_uses if u.function is function and u.how == "apply"
    ]
    for index in range(have, needed):
        known = [call.get(index) for call in calls] + [*function.inputs[index : index + 1]]
        if not any(map(_is_not_a_tensor, known)):
            return None
    if None in map(custom_functions.returned, function.gradients):
        return None
    edits = legacy.pad_gradients(facts.source, function, have, needed - have)
    fix = editing.whole("Return None for the other arguments", edits, safe=True)
    owner = (function.backward and function.backward.owner) or function.cls
    return vetted(facts, fix, lambda search: calls_of_backward(search, owner))


def _is_not_a_tensor(value: Value | None) -> bool:
    if type(value) is Data:
        return (
            value.kind in (NUMBER, META) or value.hint is not None or value.dtype in dtypes.DISCRETE
        )
    return value is not None and type(value) is not Value and not is_none(value)
