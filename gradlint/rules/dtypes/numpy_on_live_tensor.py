from collections.abc import Iterator

from gradlint.analysis.queries import exports, live, moved, ordering, spelling
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.trace.conditions import Known
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import exporting


class NumpyOnLiveTensor(Rule):
    """A tensor that goes to NumPy while it requires grad, or while it may be on a GPU.

    ## Why it matters
    `.numpy()` raises on either, and so do NumPy's functions, scikit-learn's metrics and estimators,
    and matplotlib's plots, which call it. A program that is tried on a CPU meets the second error
    only on the GPU, often after its first epoch. A device chosen at run time counts as a GPU.

    ## Example
    ```python
    logits = model(features.to(device))
    predicted = logits.argmax(dim=1).numpy()
    ```

    ## Use instead
    ```python
    predicted = logits.argmax(dim=1).cpu().numpy()
    ```

    ## Silent on
    - `detach().cpu()`, `force=True`, and functions that convert nothing, such as `np.shape`.
    - `loss[0]` of a tensor with no axes, which raises and so gives no tensor.
    - For the graph: code under `no_grad`, indexes and comparisons, weights that may be frozen, and
      a function whose callers are out of sight, unless it runs the backward itself.
    - For the device: a tensor that a caller hands in, or that some path brings back to the CPU; a
      parameter that defaults to `"cpu"`; an argument of `to` with the word `dtype`, `precision` or
      `type` in its name.
    - Code under a test with the word `grad` for the first, and `cpu`, `cuda`, `device`, `gpu` or
      `gpus` for the second. For a function's argument, also `isinstance` or `tensor`.

    ## Fix
    Adds `.detach().cpu()` to the tensor, or to each item of a list. Safe: it changes nothing where
    the code worked. Offered where:
    - the value is a tensor, or a flat list of tensors, in every call that is seen, and is no
      attribute that is set in two places;
    - a tensor that requires grad is outside forward code, and its array is not made a tensor again.
      Detaching there would hide a lost gradient.
    """

    code = "GRD310"
    name = "numpy-on-live-tensor"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for export in exports.exports(facts):
            step, tensor = export.step, export.tensor
            known = ordering.known_at(step)
            if known is None or step.context.expects_error:
                continue
            graph = _graph(facts, step, tensor, known)
            cause = graph or _move(facts, step, tensor, known)
            if cause is None:
                continue
            place = ordering.place_in_file(facts, step)
            state = "requires grad" if graph else "may be on a GPU"
            yield self.finding(
                place,
                f"NumPy cannot take this tensor: it {state}",
                remedy="convert it with .detach().cpu() first",
                evidence=[cause, None if place == step.site else Evidence(step.site, "converted")],
                fix=exporting.detach(facts, export, has_graph=graph is not None),
            )


def _graph(facts: Facts, step: Data, tensor: Data, known: Known) -> Evidence | None:
    # Under `no_grad`, NumPy takes a tensor that requires grad.
    proof = live.requires_grad(facts, tensor, step, known) if step.context.records_graph else None
    if proof is None or spelling.is_under_a_test_of(step, {"grad"}):
        return None
    is_ours = proof.needs_the_program or not _is_told_elsewhere(facts, step, proof.evidence.site)
    return proof.evidence if is_ours else None


def _move(facts: Facts, step: Data, tensor: Data, known: Known) -> Evidence | None:
    move = moved.moved_at(facts, tensor, known)
    if move is None or spelling.is_under_a_test_of(step, spelling.DEVICE_WORDS):
        return None
    if exports.has_a_twin_for_the_gpu(step):
        return None
    return None if _is_told_elsewhere(facts, step, move) else Evidence(move, "it is moved here")


def _is_told_elsewhere(facts: Facts, step: Data, cause: Site) -> bool:
    """Another file that holds both the conversion and its cause reports them itself."""
    return step.site.source is cause.source is not facts.source
