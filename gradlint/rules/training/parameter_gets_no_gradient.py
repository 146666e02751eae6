from collections.abc import Iterator

from gradlint.analysis.queries import ordering, unused_layers
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule


class ParameterGetsNoGradient(Rule):
    """A layer that `forward` never uses, in a model under `DistributedDataParallel`.

    ## Why it matters
    DDP waits for a gradient from every parameter. If one never comes, the second step raises
    "Expected to have finished reduction in the prior iteration". The unused layer is often a slip,
    such as one norm that is called twice.

    ## Example
    ```python
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 8, 3)
            self.norm = nn.GroupNorm(2, 8)

        def forward(self, x):
            return self.conv(x)


    train(DistributedDataParallel(Block()))
    ```

    ## Use instead
    ```python
    def forward(self, x):
        return self.norm(self.conv(x))
    ```

    ## Silent on
    - `find_unused_parameters` and `static_graph`.
    - Frozen layers, and layers with no weights.
    - A layer that any code names, even on one path only: to call it, tie it or read its weights.
    - A model that may reach its layers without naming them, as by `getattr` or `children()`.
    - A model that is not seen being trained.
    """

    code = "GRD709"
    name = "parameter-gets-no-gradient"
    reads = "events"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for layer, distribute in unused_layers.unused_layers(facts):
            is_here = layer.site.source is facts.source
            if (
                ordering.is_made_elsewhere_too(facts, layer.context.calls, distribute)
                and not is_here
            ):
                continue
            yield self.finding(
                layer.site if is_here else ordering.place_in_file(facts, distribute),
                f"`{layer.name}` is never used, so DDP waits in vain for its gradients",
                remedy="use the layer in forward, remove it, or freeze it",
                evidence=[
                    None if is_here else Evidence(layer.site, "no code uses this layer"),
                    Evidence(distribute.site, "expects a gradient for every parameter"),
                ],
            )
