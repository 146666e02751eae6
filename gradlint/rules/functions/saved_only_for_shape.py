from collections.abc import Iterator

from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.data import META, Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import consumers
from gradlint.rules.base import Diagnostic, Rule


class SavedOnlyForShape(Rule):
    """A tensor that is saved for backward, which then reads only its shape, dtype or device.

    ## Why it matters
    The whole tensor stays in memory until backward has run, for the sake of a few numbers.

    ## Example
    ```python
    ctx.save_for_backward(x)
    ...
    (x,) = ctx.saved_tensors
    return grad.expand(x.shape)
    ```

    ## Use instead
    ```python
    ctx.shape = x.shape
    ...
    return grad.expand(ctx.shape)
    ```

    ## Silent on
    - Any use of the tensor's values, and passing it to unknown code.
    """

    code = "GRD209"
    name = "saved-only-for-shape"
    opt_in = True
    reads = "functions"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for function in facts.functions:
            if len(function.saves) != 1 or function.ctx is None or function.ctx.escaped:
                continue
            for tensor in function.restored:
                if not tensor.users or consumers(tensor):
                    continue
                if all(map(_only_looks, tensor.users)):
                    yield self.finding(
                        function.saves[0].call.site,
                        "a tensor is saved, but backward reads only its shape, dtype or device",
                        remedy="keep those as attributes of ctx instead",
                        evidence=(Evidence(user.site, "no values read") for user in tensor.users),
                    )


def _only_looks(step: Data) -> bool:
    imitates = step.op in ops.LIKE_FACTORIES or step.op in ops.NEW_FACTORIES
    return step.kind == META or imitates or step.op.endswith("_as")
