from collections.abc import Iterator

from gradlint.analysis.queries import defaults, gradients, unread
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.torch.tables.namespaces import OPTIMIZERS
from gradlint.analysis.trace.data import Data, data_in
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import leaves

_OPTIMIZERS = [f"optim.{name}" for name in OPTIMIZERS]


class ParameterMadeNonLeaf(Rule):
    """A parameter that is cast, moved or scaled after it is made, and so is no longer one.

    ## Why it matters
    The result is an ordinary tensor computed from the parameter. A Module does not register it,
    so it is never trained or saved, and an optimizer refuses it. With `.to(device)` this happens
    only once the device is not the CPU.

    ## Example
    ```python
    self.weight = nn.Parameter(torch.ones(n)).to(device)
    ```

    ## Use instead
    ```python
    self.weight = nn.Parameter(torch.ones(n).to(device))
    ```

    ## Silent on
    - A cast inside the parentheses, and `requires_grad=False`.
    - No-ops, such as `.float()`, `.to("cpu")`, or a move of data that may be on the device already.
    - A value derived from a parameter that is registered as well.
    - An attribute that the file never reads, made only under an option that is off by default.

    ## Fix
    Moves the operation inside `Parameter(...)`, or makes the result a leaf. Unsafe: the tensor is
    then trained, and `state_dict` gains a key. Offered where the operation is written on the same
    expression and leaves a float that is not expanded or transposed, and the result is changed in
    place only under `no_grad` or through `.data`. For a Module's attribute also:
    - `Module.__init__` has run, and neither the class nor a relative has a member of that name;
    - nothing in the project assigns anything to it but a `Parameter` or None, and other files only
      compute with it;
    - the constructor has no loop over `parameters()`.
    """

    code = "GRD503"
    name = "parameter-made-non-leaf"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for assignment in facts.assignments:
            value = assignment.value
            found = gradients.non_leaf_step(value) if type(value) is Data else None
            if found is None or found[0].op != "Parameter" or type(value) is not Data:
                continue
            leaf, step = found
            if any(user.op == "parameter" for user in leaf.users):
                continue
            is_optional = defaults.is_switched_off(assignment.context)
            if is_optional and unread.is_attribute_unread(facts, assignment):
                continue
            yield self.finding(
                assignment.site,
                f"`{assignment.name}` is no longer a Parameter, so it is never trained",
                remedy="do the operation inside nn.Parameter(...)",
                evidence=[Evidence(step.site, "makes a new tensor")],
                fix=leaves.make_leaf(facts, leaf, value),
            )
        for optimizer in facts.ops(_OPTIMIZERS):
            for tensor in data_in(optimizer.argument(0, "params")):
                found = gradients.non_leaf_step(tensor)
                if found is not None and not optimizer.context.expects_error:
                    yield self.finding(
                        optimizer.site,
                        "the optimizer is given a tensor that is not a leaf",
                        remedy="cast, move or scale the tensor first, and require grad last",
                        evidence=[Evidence(found[1].site, "makes a new tensor")],
                        fix=leaves.make_leaf(facts, found[0], tensor),
                    )
