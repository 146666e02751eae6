from collections.abc import Iterator

from gradlint.analysis.queries import (
    checks,
    kinks,
)
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule

_LIKELY = 0.1


class GradcheckAtKink(Rule):
    """A gradcheck whose input lies on, or within `eps` of, a point where the function has no slope.

    ## Why it matters
    At a tie in a max-pool, or at 0 in a relu, the measured slope is a mix of two sides and
    matches no gradient. With n random elements, about n × eps of them lie that close to a kink,
    so the check fails by chance.

    ## Example
    ```python
    x = torch.randn(1, 80, 6, 6, dtype=torch.float64, requires_grad=True)
    gradcheck(F.max_pool2d, (x, 2), eps=1e-3)
    ```

    ## Use instead
    ```python
    gradcheck(F.max_pool2d, (x, 2))
    ```

    ## Silent on
    - Random input where elements × eps is under 0.1, and any at the default `eps`.
    - `abs` at 0, where the measured slope and the gradient are both 0.
    - Literal input that is clear of the kink, and input that is shifted or scaled first.
    """

    code = "GRD103"
    name = "gradcheck-at-kink"
    reads = "gradchecks"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for check in checks.meant_to_pass(facts):
            eps = checks.setting(check, "eps") or 0
            for step in (step for step in check.certain if step.op in kinks.KINKED):
                kink = Evidence(step.site, f"{step.op} has no slope at its kink")
                if literal := kinks.literal_on_kink(step):
                    yield self.finding(
                        check.site,
                        f"gradcheck input has {literal[1]}, where {step.op} has no gradient",
                        remedy="choose input values that are clear of the kink",
                        evidence=[Evidence(literal[0].site, "the input"), kink],
                    )
                drawn = kinks.random_input(step) if eps > 1e-6 else None
                if drawn and drawn[1] * eps >= _LIKELY:
                    yield self.finding(
                        check.site,
                        f"with {drawn[1]} random elements and eps={eps:g}, gradcheck is likely "
                        f"to step across a kink of {step.op}",
                        remedy="use float64 with the default eps, or a smaller input",
                        evidence=[Evidence(drawn[0].site, "the input"), kink],
                    )
