from collections.abc import Iterator

from gradlint.analysis.data import Data
from gradlint.analysis.facts import Facts
from gradlint.analysis.queries import (
    precision,
)
from gradlint.analysis.tables import ops
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import editing, naming
from gradlint.sources.edits import Fix


class FactoryDropsDtype(Rule):
    """A factory in forward code whose default dtype is wrong for the way its result is used.

    ## Why it matters
    `torch.zeros(n)` is float32 whatever the input is. Values stored in it are rounded without a
    word, matmul and recurrent layers raise on mixed dtypes, and its dtype wins over that of a
    0-dim tensor. The model works in float32 only.

    ## Example
    ```python
    def forward(self, x):
        out = torch.zeros(x.shape, device=x.device)
        out[:, 1:] = x[:, :-1]
        return out
    ```

    ## Use instead
    ```python
        out = x.new_zeros(x.shape)
    ```

    ## Silent on
    - Arithmetic, `cat` and `where` with dimensioned tensors, which promote.
    - Masks, indexes, counters and 0-dim accumulators.
    - An explicit dtype, or a later cast.
    - Random noise that is scaled by a 0-dim tensor.

    ## Fix
    Adds the dtype, and the device if none is given, of a tensor in scope that the result meets.
    Unsafe: the model computes in another dtype.
    """

    code = "GRD302"
    name = "factory-drops-dtype"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for made in facts.ops(ops.FACTORIES):
            if not made.context.in_forward_code or not precision.is_default_tensor(made):
                continue
            clash = precision.dtype_clash(made)
            if clash is not None:
                yield self.finding(
                    made.site,
                    f"`torch.{made.op}` is float32 whatever the input is, and {clash.effect}",
                    remedy="give it the input's dtype: dtype=x.dtype",
                    evidence=[clash.evidence],
                    fix=_add_dtype(facts, made, clash),
                )


def _add_dtype(facts: Facts, made: Data, clash: precision.Clash) -> Fix | None:
    call = editing.editable_call(facts.source, made.arguments)
    name = naming.tensor_in_reach(facts, made, [clash.partner] if clash.partner else [])
    if call is None or name is None or "dtype" in made.arguments.keywords:
        return None
    device = "" if "device" in made.arguments.keywords else f", device={name}.device"
    edit = editing.add_argument(facts.source, call, f"dtype={name}.dtype{device}")
    return editing.whole(f"Give it the dtype of `{name}`", [edit], safe=False)
