from collections.abc import Iterator

from gradlint.analysis.data import INPUT, OPAQUE, TENSOR, TYPED, Data
from gradlint.analysis.facts import Facts
from gradlint.analysis.flow import converts_other_types, made_by
from gradlint.analysis.pytorch.factories import is_uninitialised, keeps_graph
from gradlint.analysis.queries import precision
from gradlint.analysis.values import UNKNOWN, Value, as_int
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
    - Constants and noise that are moved to a device, and then only take part in arithmetic.
    - Scratch buffers that only go to a kernel, and input that is converted after a type test.
    - Annotations, `isinstance`, and anything in `__init__`.

    ## Fix
    Builds it with `new_tensor` or `new_empty` from a tensor in scope that it is computed from or
    combined with. Unsafe: the result's dtype and device change.
    """

    code = "GRD301"
    name = "tensor-constructor-in-forward"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for made in facts.ops(("Tensor", "FloatTensor")):
            source = made.argument(0)
            if not made.context.in_forward_code or _is_empty(made):
                continue
            if _is_a_tensor(source) or converts_other_types(made):
                continue
            if is_uninitialised(made) and precision.is_scratch(made):
                continue
            # A cast cannot bring back the digits of data that has been through float32.
            holds_data = made.flags & INPUT or (source is UNKNOWN and keeps_graph(made))
            if precision.is_cast_later(made) and not (holds_data and precision.is_widened(made)):
                continue
            if not holds_data and precision.is_harmless_constant(made):
                continue
            yield self.finding(
                made.site,
                f"`torch.{made.op}(...)` in forward code loses the input's dtype and device",
                remedy="build it from an input, with x.new_tensor(...) or x.new_empty(...)",
                fix=_build_from_input(facts, made),
            )


def _is_empty(made: Data) -> bool:
    has_zero_size = any(as_int(size) == 0 for size in made.arguments.positional)
    return made.shape == (0,) or has_zero_size


def _is_a_tensor(source: Value | None) -> bool:
    """What forward is given, or an entry of it, is taken to be one."""
    if type(source) is not Data:
        return False
    is_given = made_by(source, frozenset(("getitem", "attribute"))).op == "argument"
    return source.kind == TENSOR or (source.kind == OPAQUE and is_given)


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
