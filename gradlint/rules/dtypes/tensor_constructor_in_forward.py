from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import certainty, constructors, donors, precision, tolerance
from gradlint.analysis.syntax.bindings import import_table
from gradlint.analysis.torch.factories import is_uninitialised
from gradlint.analysis.torch.flow import converts_other_types
from gradlint.analysis.trace.data import ARRAY, INPUT, TYPED, Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import Seq, as_int
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import donating, editing, naming
from gradlint.sources.edits import Edit, Fix


class TensorConstructorInForward(Rule):
    """`torch.Tensor(...)` or `FloatTensor(...)` in forward code.

    ## Why it matters
    The result is float32 on a fixed device, whatever the input is. A float64 gradcheck then fails
    through rounding, a half-precision model is promoted, and a move to another device raises.

    Forward code is a Module's `forward`, a Function's `forward` or `backward`, and what they call.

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
    - Whatever a Module moves to a device, in a file that has no gradcheck, no cast of a model and
      no float tensor other than float32. A choice between `torch.FloatTensor` and
      `torch.cuda.FloatTensor` counts as a move.
    - A constant that is moved and returned, such as a zero loss.
    - Constants that are only copied into another tensor, as in `flag.copy_(torch.Tensor([1]))`.
    - A tensor that is not seen to be returned, or to meet a layer or a tensor from the input.
    - Buffers that a compiled kernel fills, and a Module that wraps another library's score.
    - An argument of forward that is converted, and other input after a test of its type.
    - Annotations, `isinstance`, and anything in `__init__`.

    ## Fix
    Builds it with `x.new_tensor`, where `x` is known to be a float tensor on the same device, and
    otherwise with `torch.tensor` or `torch.empty` and the dtype that GRD302's fix would give.
    Unsafe: the result's dtype changes. Offered where:
    - GRD302's premises hold for `x` and for the later uses;
    - the arguments are known to be sizes or to be numbers, and no array's memory is shared;
    - for `torch.cuda.FloatTensor`, torch already demands that `x` is on the same device.

    One run works out at most 32 of these fixes for a function.
    """

    code = "GRD301"
    name = "tensor-constructor-in-forward"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        allowance = donors.Allowance()
        for made in facts.ops_for_all_inputs(("Tensor", "FloatTensor")):
            if _loses_nothing(made):
                continue
            harm = constructors.harmful_use(made)
            if harm is None or constructors.waits_for_a_cast(facts, made):
                continue
            yield self.finding(
                made.site,
                f"`torch.{made.op}(...)` in forward code loses the input's dtype and device",
                remedy="build it from an input, with x.new_tensor(...) or x.new_empty(...)",
                evidence=[harm],
                fix=_build_from_input(facts, made) if allowance.admits(made) else None,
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
    source = facts.source
    call = editing.function_call(source, made.arguments)
    users = (user for data in precision.same_dtype(made) for user in data.users)
    partners = [*made.inputs, *(other for user in users for other in user.inputs)]
    donor = donors.find(facts, made, [p for p in partners if p.flags & (TYPED | INPUT)])
    factory = call and _factory_for(facts, made, call)
    if call is None or donor is None or not factory or made.arguments.keywords:
        return None
    is_on_cpu = "cuda" not in source.code(call.func) + _imported_from(facts, call)
    if not (is_on_cpu or donor.shares_device):
        return None
    edits: list[Edit | None]
    if donor.is_exact and not donor.may_be_complex and donor.shares_device and factory == "tensor":
        edits = [editing.replace(source, call.func, f"{donor.name}.new_tensor")]
    else:
        name = naming.spell_or_import(facts, f"torch.{factory}", call)
        spelling = donating.dtype_of(facts, donor, call)
        if name is None or spelling is None:
            return None
        edits = [editing.replace(source, call.func, name[0]), *name[1], *spelling[1]]
        edits.append(editing.add_argument(source, call, spelling[0]))
    return donating.fix(facts, donor, edits)


def _imported_from(facts: Facts, call: cst.Call) -> str:
    """An alias may stand for either constructor."""
    return import_table(facts.source).get(syntax.dotted(call.func).partition(".")[0], "cuda")


def _factory_for(facts: Facts, made: Data, call: cst.Call) -> str | None:
    """The constructor reads a number or a `Size` as sizes, and any other sequence as values."""
    given = made.argument(0)
    if len(call.args) != 1 or call.args[0].star:
        return "empty" if len(made.arguments.positional) > 1 else None
    if is_uninitialised(made):
        # The shape of a NumPy array is a plain tuple.
        shaped = given.operand if type(given) is Data and given.op == "shape" else None
        return "empty" if shaped is None or certainty.is_tensor(facts, shaped) else None
    if type(given) is Data and given.kind == ARRAY and given.dtype != "float64":
        is_changed = any(user.in_place and user.operand is made for user in made.users)
        if is_changed or not tolerance.is_last_use(given, made):
            return None
    is_list = type(given) is Seq and (given.kind == "list" or type(call.args[0].value) is cst.Tuple)
    is_array = type(given) is Data and (given.kind == ARRAY or given.op == "tolist")
    return "tensor" if is_list or is_array else None
