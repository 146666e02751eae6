from collections.abc import Iterator

from gradlint.analysis.queries import roots, supplied
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule


class RootAtZero(Rule):
    """A square root of a value that is zero somewhere, where a gradient is needed.

    ## Why it matters
    The slope of the root at 0 is infinite. The loss looks fine, but backward multiplies that slope
    by 0 and the weights turn into NaN, even if those entries are masked or dropped afterwards. A
    set's distances to itself and a product with a mask always hold such zeros. An epsilon that is
    added after the root, or a `where` that tests the root for zero, protects a division, but not
    the gradient.

    ## Example
    ```python
    distance = (z[:, None] - z[None]).pow(2).sum(-1).sqrt()
    ```

    ## Use instead
    ```python
    distance = (z[:, None] - z[None]).pow(2).sum(-1).clamp(min=1e-12).sqrt()
    ```

    ## Silent on
    - Zeros from `relu`, `masked_fill`, `where`, `triu` or `pad`, whose backward selects 0 there.
    - A guard inside the root, and `norm`, `cdist` and `std`, which handle 0 themselves.
    - A sum over entries of which only some are zero, or may be: `x[:, :, None] - x[:, None]`
      counts only if `x` is known to have a third axis, for the features.
    - Values that are not known to carry a gradient, and roots that no loss or forward returns.
    - A guard outside the root of what another Module returns, which may end in a `relu`; or of
      the size of what is never zero, such as a random weight or the result of a layer with a bias.
    - A guard outside the root of a sum or a variance over several axes, as in an instance norm.
    - A gradient that goes through a hook.
    """

    code = "GRD606"
    name = "root-at-zero"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        reported: set[Site] = set()
        for root in roots.roots(facts):
            zero = None if root.site in reported else roots.zero_in(facts, root)
            site = zero and supplied.place(facts, root, zero.source)
            if zero is not None and site is not None:
                reported.add(root.site)
                yield self.finding(
                    site,
                    "the square root is taken of a zero, so its gradient is NaN"
                    if zero.is_certain
                    else "the guard is outside the square root, so a zero gives a NaN gradient",
                    remedy="guard inside the root, as in x.clamp(min=1e-12).sqrt(), or use norm",
                    evidence=[
                        Evidence(zero.source.site, "the gradient is needed here"),
                        Evidence(zero.step.site, zero.reason),
                        None if site is root.site else Evidence(root.site, "the root"),
                    ],
                )
