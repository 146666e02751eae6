from collections.abc import Iterator

from gradlint.analysis.queries import checks, randomness
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.data import TYPED, Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import consumers, reach
from gradlint.rules.base import Diagnostic, Rule


class GradcheckRandom(Rule):
    """A gradcheck of a function that draws random numbers.

    ## Why it matters
    gradcheck calls the function twice for each input element and subtracts the results. If each
    call draws a new dropout mask or new noise, the difference is noise, and the check fails.

    ## Example
    ```python
    net = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.5)).double()
    gradcheck(net, (x,))
    ```

    ## Use instead
    ```python
    gradcheck(net.eval(), (x,))
    ```
    To check the random path itself, call `torch.manual_seed` inside the checked function.

    ## Silent on
    - Eval mode, `p=0`, and fixed `_random_samples`.
    - A seed that is set inside the function, or a generator of its own.
    - A draw that only some paths make.
    """

    code = "GRD104"
    name = "gradcheck-random"
    reads = "gradchecks"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for check in checks.meant_to_pass(facts):
            for step in filter(randomness.surely_draws, check.certain):
                if randomness.may_be_seeded(check.trace, step) or not _affects_result(step):
                    continue
                yield self.finding(
                    check.site,
                    f"the checked function draws new random numbers in {step.op} at every call",
                    remedy="put the module in eval mode, or set a seed inside the function",
                    evidence=[Evidence(step.site, "random at every call")],
                )


def _affects_result(step: Data) -> bool:
    """A number that is drawn only to be compared, as in `rand(1) < p`, may decide nothing."""
    if step.op not in ops.FACTORIES and not step.op.startswith("numpy."):
        return True
    return any(user.flags & TYPED for user in reach([step], consumers))
