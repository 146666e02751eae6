from collections.abc import Iterator

from gradlint.analysis.queries import circumstances, donors, placement, tensor_code
from gradlint.analysis.torch import devices
from gradlint.analysis.torch.factories import keeps_graph
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.data import TENSOR, TYPED, Data
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import placing


class FactoryDropsDevice(Rule):
    """A factory in tensor code with no device, whose result meets the input or a layer.

    ## Why it matters
    The result is on the CPU, so the model raises as soon as it is moved to another device. That
    goes for masks too, for the index of `gather`, `scatter` and `index_select`, and for a tensor
    that is made on one path only, such as the default of an optional argument.

    Tensor code is forward code, and any other function or method that is handed a tensor: one that
    is annotated as such, or used as only a tensor can be. A Module's weights count too.

    ## Example
    ```python
    def forward(self, adjacency):
        return adjacency + torch.eye(len(adjacency))
    ```

    ## Use instead
    ```python
        return adjacency + torch.eye(len(adjacency), device=adjacency.device)
    ```

    ## Silent on
    - 0-dim tensors, indexes in square brackets, and sources of a copy, which may be on the CPU.
    - A later `.to`, `.cuda` or `.type_as`, and a default device, as in [GRD308](GRD308.md).
    - A branch whose other side picks a device, and an empty tensor that is only a start.
    - A use that the tests around the factory rule out.
    - A placeholder that a chain of `elif mode == ...` replaces in every branch.
    - Outside forward code: a result that goes straight to `.numpy()`, so that the function is for
      the CPU alone, and a dummy input that tries out a new layer or only finds a shape.

    ## Fix
    Adds the device of a variable `x` that the result meets. `from_numpy` and `torch.Tensor` get
    `.to(x.device)`. Unsafe: random numbers then come from that device's generator. Offered where:
    - `x` is a local variable that is bound and is a tensor on every path;
    - the call has no `generator`, `pin_memory` or `out`;
    - no other use needs the CPU, as NumPy, unknown code, and another tensor that is there may.

    One run works out at most 32 of these fixes for a function.
    """

    code = "GRD303"
    name = "factory-drops-device"
    opt_in = True

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        if facts.sets_default_device:
            return
        allowance = donors.Allowance()
        for made in facts.ops(ops.FACTORIES | ops.CONSTRUCTORS):
            if not made.context.in_tensor_code or devices.given_to(made) is not None:
                continue
            # In forward code the float constructors are GRD301's. `torch.cuda` has them too.
            is_judged = made.op in ("Tensor", "FloatTensor") and made.context.in_forward_code
            if made.op in ops.CONSTRUCTORS and (is_judged or made.device != "cpu"):
                continue
            # `normal_` fills a tensor that something else has made.
            if made.in_place:
                continue
            # A copy of a tensor stays on that tensor's device.
            if _is_a_copy(made):
                continue
            clash = placement.device_clash(made)
            if clash is None or not tensor_code.is_with_a_tensor(facts, made.context, clash):
                continue
            if not circumstances.may_inherit_a_device(facts, made, circumstances.entry_of(made)):
                yield self.finding(
                    made.site,
                    f"`torch.{made.op}` is on the CPU wherever the input is, and {clash.effect}",
                    remedy="give it the input's device: device=x.device",
                    evidence=[clash.evidence],
                    fix=placing.add_device(facts, made, clash) if allowance.admits(made) else None,
                )


def _is_a_copy(made: Data) -> bool:
    source = made.operand if made.op in ops.COPYING_FACTORIES else None
    is_of_a_tensor = source is not None and source.kind == TENSOR
    return is_of_a_tensor or bool(made.flags & TYPED and made.inputs) or keeps_graph(made)
