from collections.abc import Iterator

from gradlint.analysis.queries import defaults, ordering, overwritten, stepped, written_leaves
from gradlint.analysis.queries.overwritten import Overwrite
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts, grouped
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import out_of_place


class InplaceOnSaved(Rule):
    """A tensor that an earlier op saved for its backward is changed in place.

    ## Why it matters
    `relu`, `sigmoid`, `exp` and `softmax` keep their output for the backward, a product keeps its
    factors, and a layer its input and weights. If one of those changes, the backward raises "one of
    the variables needed for gradient computation has been modified by an inplace operation", and
    names no line of yours. `optimizer.step()` is such a change too.

    A layer that is the default of a constructor's parameter counts, as in `act=nn.ReLU()`, unless
    the class tests which layer it was given.

    ## Example
    ```python
    y = F.relu(self.conv(x))
    y += x
    ```

    ## Use instead
    ```python
    y = F.relu(self.conv(x))
    y = y + x
    ```
    Where a step comes between a forward and its backward, do every backward first, or run the
    forward again.

    ## Silent on
    - What no op saved: a sum's terms, the output of a linear layer, a convolution, a batch norm
      or an out-of-place `leaky_relu`, and the weight of a first linear layer on plain data.
    - A copy, `.data`, and what may or may not be a copy, such as `reshape` of an unknown layout.
    - Tensors that are not known to require grad, and layers that may be frozen.
    - In a `forward` with no backward in sight: a way out that training may not take, a result
      that a loss need not use, and a Module that its file calls only under `no_grad`.
    - A branch of a `forward` that its file switches off wherever it builds the Module.
    - A change that may be under a test of `requires_grad`.
    - A dropout at rate 0 or in eval mode, ops in a checkpoint, and fused optimizers.

    ## Fix
    Writes `y = y + x`, drops `inplace=True`, or puts `y = y.clone()` before the change. Unsafe:
    code out of sight that holds the tensor no longer sees the change. Offered where:
    - on every path, the tensor was made in this function and grad mode;
    - no other name, view or list has it;
    - no Module gives or takes it, or else no forward hook is registered in this file, in one that
      uses the class, or on a layer of that name;
    - for `y = y + x`, the dtype of `x` follows the model's or `x` is a number;
    - for a layer or function, its result is used, or it stands in a `Sequential` after the op that
      made the tensor;
    - for a copy, the statement does not itself save the tensor.
    """

    code = "GRD505"
    name = "inplace-on-saved"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        own = (each for each in overwritten.overwrites(facts) if _is_own(facts, each))
        found = (each for each in own if not defaults.is_never_chosen(facts, each.write.context))
        for site, group in grouped(found, lambda e: overwritten.place_of(facts, e.write)).items():
            _, _, saved, _, write, demand = group[0]
            what = "its result" if saved.thing is saved.by else "it"
            yield self.finding(
                site,
                f"this changes in place a tensor that `{saved.by.op}` saved, so backward raises",
                remedy="use the out-of-place form, or change a clone()",
                evidence=[
                    Evidence(overwritten.spelt_at(saved.by), f"saves {what}"),
                    Evidence(write.site, "changes it") if write.site != site else None,
                    Evidence(demand.site, "a backward needs it"),
                ],
                fix=out_of_place.rewrite(facts, group),
            )
        for saver, step, backward in stepped.stale_weights(facts):
            made = saver.layer.context.calls if saver.layer else saver.context.calls
            if not ordering.is_made_elsewhere_too(facts, made, step):
                yield self.finding(
                    ordering.place_in_file(facts, step),
                    "this update changes weights that a later backward needs, so it raises",
                    remedy="update after the last backward, run the forward again, or detach() it",
                    evidence=[
                        Evidence(ordering.outside_models(saver), "saves the weights"),
                        Evidence(backward.site, "needs them as they were"),
                    ],
                )


def _is_own(facts: Facts, found: Overwrite) -> bool:
    """Whether it is neither GRD506's, nor found in another file by itself."""
    is_leaf = any(write is found.write for write, _ in facts.once(written_leaves.written_leaves))
    return not is_leaf and not overwritten.is_found_elsewhere(facts, found)
