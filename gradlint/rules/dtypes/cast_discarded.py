from collections.abc import Iterator

import libcst as cst

from gradlint.analysis.queries import needless_casts
from gradlint.analysis.torch.flow import made_by
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.data import TENSOR, Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import first_version
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import assigning


class CastDiscarded(Rule):
    """A cast or move of a tensor whose result is dropped.

    ## Why it matters
    A module is converted in place, but a tensor is not: the statement does nothing.

    ## Example
    ```python
    x = torch.randn(3)
    x.double()
    ```

    ## Use instead
    ```python
    x = x.double()
    ```

    ## Silent on
    - Modules, and values that are not known to be tensors.
    - A cast to the dtype that the tensor already has, or a move to the device that it is on. In
      `.to(x)`, an unknown `x` is taken for a device only if its name has the word device.
    - A local variable that is not used again, or that each later use converts in the same way.
    - A notebook cell's last expression, and code that expects an error.
    - A bare `.cpu()` of a tensor that is not used again, which waits for the device.

    ## Fix
    Assigns the result to the same name. Unsafe: the cast then takes effect. Offered where:
    - the name is a variable of this scope, or an attribute that the class itself assigns, and no
      other file reads it or calls the function. A loop's variable must be used later in the loop;
    - the tensor is not known to require grad or to share memory, and its `.grad` is not read;
    - every later use is known to take the new dtype or device. A layer does if its model gets the
      same cast or move, or for `.float()` gets no cast; unknown code and changes in place do not.
    """

    code = "GRD307"
    name = "cast-discarded"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for cast in facts.ops(ops.CASTS | ops.MOVES | {"move"}):
            node, tensor = cast.site.node, cast.operand
            if cast.dropped != cast.site or cast.in_place or cast.context.expects_error:
                continue
            if tensor is None or cast.kind != TENSOR or not _is_surely_a_tensor(tensor):
                continue
            # It gives the tensor itself.
            if needless_casts.is_converted_already(cast, tensor):
                continue
            receiver = (
                node.func.value
                if type(node) is cst.Call and type(node.func) is cst.Attribute
                else None
            )
            if receiver is None or (cast.op == "cpu" and tensor.users[-1] is cast):
                continue
            # A warm-up, or a leftover before the conversion that counts.
            if not needless_casts.is_missed(cast, tensor, receiver):
                continue
            yield self.finding(
                cast.site,
                "the result of this conversion is dropped; a tensor is not converted in place",
                remedy="assign the result",
                fix=assigning.assign(facts, cast, receiver)
                if cast.site.source is facts.source
                else None,
            )


def _is_surely_a_tensor(data: Data, depth: int = 4) -> bool:
    """Batches have `size` and an in-place `to` too, and modules have `requires_grad_`."""
    made = made_by(first_version(data), ops.CASTS | ops.MOVES | {"move"})
    made = first_version(made)
    if made.options:
        tensors = (option for option in made.options if type(option) is Data)
        return depth > 0 and all(_is_surely_a_tensor(option, depth - 1) for option in tensors)
    if made.kind != TENSOR and data.op in ("requires_grad", "join"):
        return False
    node = made.site.node
    if type(node) is cst.Param:
        return node.annotation is not None or any(
            u.op in ops.TENSOR_ONLY_METHODS for u in made.users
        )
    return made.op not in ("call", "module", "attribute")
