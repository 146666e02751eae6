from collections.abc import Iterator

from gradlint.analysis.queries import discards
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import keeping


class ResultDiscarded(Rule):
    """An out-of-place tensor method or torch function whose result is dropped.

    ## Why it matters
    Only the methods that end in an underscore change a tensor. The others return a new one, so the
    statement does nothing: the mask is not applied, the gradient is not clipped, the graph is not
    cut. Nothing raises.

    ## Example
    ```python
    scores.masked_fill(future, float("-inf"))
    weights = scores.softmax(dim=-1)
    ```

    ## Use instead
    ```python
    scores = scores.masked_fill(future, float("-inf"))
    ```

    ## Silent on
    - Values that are not shown to be tensors, layers, and casts, which are GRD307's.
    - Calls with effects: `out=`, `inplace=`, random draws, running statistics, and the checks
      that `torch.linalg` makes.
    - `contiguous`, `expand`, `expand_as` and `broadcast_to`, without which most code computes the
      same or raises.
    - A local variable that is not used again before it is assigned, or is only printed.
    - A notebook cell's last expression. At a script's top level, anything that has no in-place form
      and is no view, such as `x.mean()`.
    - Code that expects an error, a statement directly inside `try`, and tests.
    - Timing: a statement beside a clock, in a loop that only repeats it, or in a `with` that only
      wraps it, and functions with one of the words
      `bench`, `benchmark`, `profile`, `warm` and `warmup` in their name.

    ## Fix
    Assigns the result to the variable, or uses the in-place form on a `.grad` or on a parameter's
    `.data`. Unsafe: the operation then takes effect. Offered where:
    - the operation keeps the shape and the dtype, unlike a view or a sum with another tensor;
    - a variable is local and is read later, but is not changed in place or indexed with, and is no
      leaf that requires grad;
    - the variable does not go on to an op that needs probabilities, unless it stays in range;
    - for `detach`, the variable goes on only to layers, or out of torch.
    """

    code = "GRD314"
    name = "result-discarded"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for discard in discards.discards(facts):
            op, reads = discards.op_of(discard.step), discard.later_reads
            in_place = f", or use `{op}_`" if "in_place" in ops.ROWS[op].forms else ""
            yield self.finding(
                discard.step.site,
                f"the result of `{op}` is dropped; it does not change its operand",
                remedy=f"assign the result{in_place}",
                evidence=[Evidence(Site(facts.source, r), "used unchanged") for r in reads[:1]],
                fix=keeping.keep_result(facts, discard),
            )
