from collections.abc import Iterator

from gradlint.analysis.queries import (
    checks,
)
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import doubling


class GradcheckLowPrecision(Rule):
    """A gradcheck whose input is float32, half, bfloat16 or complex64.

    ## Why it matters
    gradcheck moves each input by `eps`, 1e-6 by default, and measures the change in the output.
    float32 keeps about seven digits, so the measurement is mostly rounding noise, and a correct
    gradient fails with "Jacobian mismatch".

    ## Example
    ```python
    x = torch.randn(4, 3, requires_grad=True)
    gradcheck(Cube.apply, (x,))
    ```

    ## Use instead
    ```python
    x = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    gradcheck(Cube.apply, (x,))
    ```

    ## Silent on
    - Inputs that do not require grad, or whose dtype is not known.
    - float64 by a cast, from NumPy, through a wrapper or by the default dtype.
    - float32 and complex64 checks that are tuned for it: `eps` at least 1e-2, `eps` and `atol`
      both at least 1e-3, `eps` not known, or an `atol` of 0.1 or more that covers the noise.

    ## Fix
    Makes the inputs float64 where they are built, so that they stay leaves, together with the
    other float inputs and the checked module. Unsafe: the test draws other numbers and runs other
    kernels. Offered where the dtype of every input is known, and no tensor or module that it
    changes serves other code, in this file or another. Where the check may pass today, through
    wider tolerances or `raise_exception=False`, the checked code must be known to take float64.
    """

    code = "GRD101"
    name = "gradcheck-low-precision"
    reads = "gradchecks"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for check in checks.meant_to_pass(facts):
            inputs = checks.imprecise_inputs(check)
            if not inputs:
                continue
            eps = checks.setting(check, "eps")
            wide = "complex128" if inputs[0].dtype == "complex64" else "float64"
            needs = "the check" if eps is None else f"eps={eps:g}"
            yield self.finding(
                check.inputs_site,
                f"{check.call.op} input is {inputs[0].dtype}; {needs} needs {wide}",
                remedy=f"build the inputs with dtype=torch.{wide}",
                evidence=map(checks.dtype_evidence, inputs),
                fix=doubling.to_double(facts, check),
            )
