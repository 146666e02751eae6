from collections.abc import Iterator

from gradlint.analysis.queries import ctx_attributes
from gradlint.analysis.queries.saved_tuples import misuses
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule


class CtxAttributeUnset(Rule):
    """A backward that reads something from ctx that forward never put there.

    ## Why it matters
    It raises, but only when backward first runs, so inference and a test of the forward pass.

    ## Example
    ```python
    @staticmethod
    def forward(ctx, x, dim):
        ctx.dim = dim
        return x.cumsum(dim)


    @staticmethod
    def backward(ctx, grad):
        return grad.flip(ctx.axis).cumsum(ctx.axis).flip(ctx.axis), None
    ```

    ## Use instead
    Read the name that `forward` or `setup_context` sets, and save tensors with
    `ctx.save_for_backward`.

    ## Silent on
    - An attribute that is set on any path, by backward itself, or through a result's `grad_fn`.
    - A base class that is not applied itself, if a subclass in the file sets the attribute.
    - A class that uses `setattr`, `hasattr` or `getattr`, and a read inside a `try`.
    - A ctx that goes to code that is not followed, such as an unknown decorator or base class.
    - torch's own attributes, and names with a leading underscore.
    """

    code = "GRD211"
    name = "ctx-attribute-unset"
    reads = "functions"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for function in facts.functions:
            forward = function.forward
            if forward is None:
                continue
            definition = Site(forward.source, forward.node)
            for site, name in ctx_attributes.unset_reads(facts, function):
                known = ", ".join(dict.fromkeys(each.name for each in function.assignments))
                yield self.finding(
                    site,
                    f"backward reads `{name}` from ctx, which forward never sets",
                    remedy=f"set it in forward; ctx has {known or 'no attributes of yours'}",
                    evidence=[Evidence(definition, f"`{name}` is not set here")],
                )
            if function.reads and ctx_attributes.saves_nothing(function):
                needed = (each.saved.site for each in misuses(facts) if each.needs)
                for site in (each for each in needed if each in function.reads):
                    yield self.finding(
                        site,
                        "backward takes saved tensors, but forward saves none",
                        remedy="call ctx.save_for_backward in forward",
                        evidence=[Evidence(definition, "nothing is saved here")],
                        replaces="GRD205",
                    )
