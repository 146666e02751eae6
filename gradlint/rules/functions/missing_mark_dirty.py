from collections.abc import Iterator

from gradlint.analysis.queries import custom_functions
from gradlint.analysis.torch.flow import made_by
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.context import FUNCTION_FORWARD
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.facts import CustomFunction, Facts
from gradlint.analysis.trace.graph import first_version
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import marking


class MissingMarkDirty(Rule):
    """A forward that changes an input in place and returns it, without `mark_dirty`.

    ## Why it matters
    Autograd does not learn that the input now holds other values. Code that goes on using the
    input gets wrong gradients, with no error.

    ## Example
    ```python
    @staticmethod
    def forward(ctx, x):
        x.mul_(2)
        return x
    ```

    ## Use instead
    ```python
        x.mul_(2)
        ctx.mark_dirty(x)
        return x
    ```

    ## Silent on
    - A name that is rebound to a fresh tensor first.
    - Inputs that are not returned, such as running statistics and output buffers.
    - A change through `.data`, which hides it from autograd on purpose.

    ## Fix
    Calls `mark_dirty` before the `return`. Unsafe: the gradients change. torch refuses a marked
    leaf that requires grad, and some views, so it is offered where:
    - the input is a tensor that is changed on every path to that `return`;
    - every call of `apply` in the project is in this file, and passes a tensor that it has just
      computed.
    """

    code = "GRD206"
    name = "missing-mark-dirty"
    reads = "functions"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for function in facts.functions:
            if function.ctx is None or function.ctx.escaped:
                continue
            changed = dict(_changed_and_returned(function))
            for tensor, change in changed.items():
                name = function.parameters[function.inputs.index(tensor)].name.value
                yield self.finding(
                    change.site,
                    f"forward changes `{name}` in place and returns it, without mark_dirty",
                    remedy=f"call ctx.mark_dirty({name}), or change a copy",
                    fix=marking.mark(facts, function, list(changed)),
                )


def _changed_and_returned(function: CustomFunction) -> Iterator[tuple[Data, Data]]:
    marked = function.dirty + function.non_differentiable
    for tensor in function.inputs:
        changes = [
            c
            for c in custom_functions.changes_to(function, tensor)
            if c.context.role == FUNCTION_FORWARD
            and made_by(first_version(c), ops.VIEWS).op != "data"
        ]
        is_returned = any(
            custom_functions.returns_changed(result, tensor) for result in function.outputs
        )
        if changes and is_returned and not custom_functions.is_marked(tensor, marked):
            yield tensor, changes[0]
