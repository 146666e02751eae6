from collections.abc import Iterator

from gradlint.analysis.queries import (
    checks,
)
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.context import DEMANDED
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule


class GradcheckResultIgnored(Rule):
    """A gradcheck that cannot fail.

    ## Why it matters
    With `raise_exception=False`, gradcheck reports only through its return value. If that is
    dropped, the test passes whatever the gradient is.

    ## Example
    ```python
    gradcheck(f, (x,), raise_exception=False)
    ```

    ## Use instead
    ```python
    assert gradcheck(f, (x,), raise_exception=False)
    ```

    ## Silent on
    - A bare call that raises, as it does by default.
    - The last expression of a notebook cell, which is displayed.
    """

    code = "GRD106"
    name = "gradcheck-result-ignored"
    reads = "gradchecks"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for check in facts.gradchecks:
            call = check.call
            if call.context.expects_error == DEMANDED:
                continue
            # A wrapper may act on the result before it hands it back.
            if checks.raises(check) or call.dropped is None or call.users:
                continue
            yield self.finding(
                call.dropped,
                f"this {call.op} cannot fail: its result is dropped",
                remedy="assert the result, or remove raise_exception=False",
                evidence=[
                    Evidence(call.site, "does not raise") if call.site != call.dropped else None
                ],
            )
