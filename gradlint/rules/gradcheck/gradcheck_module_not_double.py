from collections.abc import Iterator

from gradlint.analysis.queries import (
    checks,
)
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import doubling


class GradcheckModuleNotDouble(Rule):
    """A gradcheck of a module whose weights are still float32.

    ## Why it matters
    Linear, convolution, recurrent, attention and most norm layers raise when their input is
    float64 and their weights are not. With float32 input as well, this is reported beside GRD101,
    so that both are mended at once.

    ## Example
    ```python
    x = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    gradcheck(nn.Linear(3, 5), (x,))
    ```

    ## Use instead
    ```python
    gradcheck(nn.Linear(3, 5).double(), (x,))
    ```

    ## Silent on
    - Modules without state, and those that accept float64 or cast themselves or their input.
    - A module that is cast in an earlier statement, or handed to code that may cast it.
    - Checks that are tuned for float32 and have float32 inputs.

    ## Fix
    Adds `.double()` where the module is built. Safe when the inputs are float64 already, since
    the check raised before; otherwise it is GRD101's unsafe fix. Offered under GRD101's
    premises: no other code, in this file or another, calls the module or is handed it.
    """

    code = "GRD102"
    name = "gradcheck-module-not-double"
    reads = "gradchecks"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for check in checks.meant_to_pass(facts):
            found = checks.float32_weights(check)
            has_double = any(data.dtype == "float64" for data in checks.tensors(check))
            # A check that is tuned for float32 needs a float32 module.
            if not found or not (has_double or checks.imprecise_inputs(check)):
                continue
            step, weight = found[0]
            yield self.finding(
                check.site,
                "the checked module has float32 weights, which reject float64 input",
                remedy="cast the module with .double() before the check",
                evidence=[
                    checks.dtype_evidence(weight),
                    Evidence(step.site, "the input meets them"),
                ],
                fix=doubling.to_double(facts, check),
            )
