from collections.abc import Iterator

from gradlint.analysis.data import INPUT, TYPED, Data
from gradlint.analysis.facts import Facts
from gradlint.analysis.flow import converts_other_types
from gradlint.analysis.pytorch.factories import is_uninitialised, keeps_graph
from gradlint.analysis.queries import constructors, precision
from gradlint.analysis.values import as_int
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import editing, naming
from gradlint.sources.edits import Fix


class TensorConstructorInForward(Rule):
    """`torch.Tensor(...)` or `FloatTensor(...)` in forward code.

    ## Why it matters
    The result is float32 on a fixed device, whatever the input is. A float64 gradcheck then fails
    through rounding, a half-precision model is promoted, and a move to another device raises.

    ## Example
    ```python
    @staticmethod
    def forward(ctx, matrix):
        return torch.Tensor([matrix.trace()])
    ```

    ## Use instead
    ```python
        return matrix.trace().reshape(1)  # or matrix.new_tensor([...])
    ```

    ## Silent on
    - Empty sentinels, and `Tensor(t)` of a tensor.
    - Uninitialised tensors and constants that are cast afterwards.
    - Constants, lengths and noise that are moved to a device, and then only used in arithmetic.
    - A constant that is moved and returned, such as a zero loss.
    - Constants that are only copied into another tensor, as in `flag.copy_(torch.Tensor([1]))`.
    - A tensor that is not seen to be returned, or to meet a layer or a tensor from the input.
    - Buffers that a compiled kernel fills, and a Module that wraps another library's score.
    - An argument of forward that is converted, and other input after a test of its type.
    - Annotations, `isinstance`, and anything in `__init__`.

    ## Fix
    Builds it with `new_tensor` or `new_empty` from a tensor in scope that it is computed from or
    combined with. Unsafe: the result's dtype and device change.
    """

    code = "GRD301"
    name = "tensor-constructor-in-forward"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for made in facts.ops_for_all_inputs(("Tensor", "FloatTensor")):
            if _loses_nothing(made):
                continue
            harm = constructors.harmful_use(made)
            if harm is None:
                continue
            yield self.finding(
                made.site,
                f"`torch.{made.op}(...)` in forward code loses the input's dtype and device",
                remedy="build it from an input, with x.new_tensor(...) or x.new_empty(...)",
                evidence=[harm],
                fix=_build_from_input(facts, made),
            )


def _loses_nothing(made: Data) -> bool:
    if _is_empty(made) or constructors.wraps_a_tensor(made) or converts_other_types(made):
        return True
    if constructors.is_kernel_buffer(made) or constructors.is_a_score(made):
        return True
    # A cast cannot bring back the digits of data that has been through float32.
    is_rounded = constructors.holds_input_values(made) and constructors.is_widened(made)
    return precision.is_cast_later(made) and not is_rounded


def _is_empty(made: Data) -> bool:
    has_zero_size = any(as_int(size) == 0 for size in made.arguments.positional)
    return made.shape == (0,) or has_zero_size


def _build_from_input(facts: Facts, made: Data) -> Fix | None:
    call = editing.editable_call(facts.source, made.arguments)
    users = (user for data in precision.same_dtype(made) for user in data.users)
    partners = [*made.inputs, *(other for user in users for other in user.inputs)]
    name = naming.tensor_in_reach(facts, made, [p for p in partners if p.flags & (TYPED | INPUT)])
    if call is None or name is None or made.arguments.keywords:
        return None
    if not is_uninitialised(made):
        method = "new" if keeps_graph(made) else "new_tensor"
    else:
        method = "new_empty" if len(call.args) == 1 and not call.args[0].star else "new"
    edit = editing.replace(facts.source, call.func, f"{name}.{method}")
    return Fix(f"Build it from `{name}`", False, (edit,))
