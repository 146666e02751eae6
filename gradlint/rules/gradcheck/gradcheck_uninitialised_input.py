from collections.abc import Iterator

from gradlint.analysis.queries import checks
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.torch.factories import is_uninitialised
from gradlint.analysis.torch.flow import KEEPS_VALUES, made_by
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import consumers, reach
from gradlint.rules.base import Diagnostic, Rule


class GradcheckUninitialisedInput(Rule):
    """A gradcheck whose input is uninitialised memory.

    ## Why it matters
    `torch.empty` and `torch.Tensor(2, 3)` hold whatever was in memory: often zeros, sometimes NaN
    or 1e38. The check then passes or fails by luck.

    ## Example
    ```python
    x = torch.empty(2, 3, dtype=torch.float64, requires_grad=True)
    gradcheck(f, (x,))
    ```

    ## Use instead
    ```python
    x = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    ```

    ## Silent on
    - A tensor that is filled first, by `uniform_`, `nn.init`, `copy_` or unknown code.
    - Tensors without elements, and inputs that do not require grad, such as output buffers.
    """

    code = "GRD107"
    name = "gradcheck-uninitialised-input"
    reads = "gradchecks"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for check in checks.meant_to_pass(facts):
            for data in checks.tensors(check):
                made = made_by(data)
                if not data.requires_grad or not is_uninitialised(made) or 0 in (made.shape or ()):
                    continue
                # It may have been filled through another view.
                if any(step.in_place for step in reach([made], _copies)):
                    continue
                yield self.finding(
                    check.inputs_site,
                    "gradcheck input is uninitialised memory",
                    remedy="build it with torch.randn, or fill it before the check",
                    evidence=[Evidence(made.site, "never filled")],
                )


def _copies(data: Data) -> list[Data]:
    return [user for user in consumers(data) if user.op in KEEPS_VALUES or user.in_place]
