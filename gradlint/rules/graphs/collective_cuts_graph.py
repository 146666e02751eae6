from collections.abc import Iterator

from gradlint.analysis.queries import gathered, ordering
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule


class CollectiveCutsGraph(Rule):
    """A loss that reaches a model only through the output of `all_gather` or the like.

    ## Why it matters
    The collectives of `torch.distributed` fill buffers with values and record no graph. What made
    the tensor that was sent gets no gradient. If anything later has weights, such as a temperature,
    nothing raises.

    ## Example
    ```python
    dist.all_gather(parts, features)
    loss = contrast(torch.cat(parts))
    ```

    ## Use instead
    ```python
    dist.all_gather(parts, features)
    parts[dist.get_rank()] = features
    loss = contrast(torch.cat(parts))
    ```
    `torch.distributed.nn.all_gather` keeps the gradients of all ranks.

    ## Silent on
    - The local tensor put back in, and negatives that are used beside a model's live output.
    - `all_reduce`, which keeps the local graph, and `torch.distributed.nn`.
    - A gathered tensor whose `.grad` is read, to be passed on by hand.
    - Metrics, a tensor that is detached before it is sent, and a Function's forward.
    """

    code = "GRD511"
    name = "collective-cuts-graph"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for call, sent, demand in gathered.cuts(facts):
            if not ordering.is_made_elsewhere_too(facts, sent.context.calls, call):
                yield self.finding(
                    ordering.place_in_file(facts, call),
                    "this collective's output has no graph, so what made its input is not trained",
                    remedy="put the local tensor back in its place, or use torch.distributed.nn",
                    evidence=[
                        Evidence(sent.site, "carries a gradient"),
                        ordering.evidence_if_elsewhere(facts, call, "drops it"),
                        Evidence(demand.site, "a gradient is wanted"),
                    ],
                )
