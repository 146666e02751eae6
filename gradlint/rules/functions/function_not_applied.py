from collections.abc import Iterator

import libcst as cst

from gradlint.analysis.queries import (
    checks,
    custom_functions,
)
from gradlint.analysis.syntax.aliases import member_at
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import Instance
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import applying, direct_calls, editing, legacy
from gradlint.rules.repairs.function_uses import other_than_calls
from gradlint.rules.repairs.vetting import vetted
from gradlint.sources.edits import Edit, Fix


class FunctionNotApplied(Rule):
    """A Function that is called other than through `apply`.

    ## Why it matters
    Calling an instance raises "Legacy autograd function with non-static forward method", even if
    `forward` is static, and so does handing one to gradcheck. `Fn.forward(None, x)` runs, but
    bypasses the custom backward, so a gradcheck of it proves nothing.

    ## Example
    ```python
    y = Cube()(x)
    gradcheck(Cube(), (x,))
    ```

    ## Use instead
    ```python
    y = Cube.apply(x)
    gradcheck(Cube.apply, (x,))
    ```

    ## Silent on
    - `Fn().apply`, and factories that return `.apply`.
    - A subclass that calls its parent's `forward` with its ctx.
    - A direct call of `forward` under `no_grad` or under a condition, as a fast path.
    - A class with a `__call__` of its own.

    ## Fix
    Calls `apply`, together with GRD201's fix if the class needs it. Safe, since the call raised.
    Offered where the instance is only ever called, in any file, and its constructor takes no state
    or is migrated in this file.

    A direct call of `forward` gets another backward, so its fix is unsafe. It is offered where:
    - the arguments are numbers and tensors, and backward returns a gradient for each tensor;
    - backward needs nothing from ctx, and can be differentiated;
    - forward computes one new tensor from its arguments alone;
    - the file uses neither `torch.func` nor tracing.
    """

    code = "GRD202"
    name = "function-not-applied"
    reads = "function_uses gradchecks"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for use in facts.function_uses:
            context, name = use.context, use.function.cls.name
            if use.how == "instance" and use.instance and not context.expects_error:
                yield self.finding(
                    use.arguments.site,
                    f"calling an instance of the Function `{name}` raises",
                    remedy=f"call {name}.apply(...), with any state as arguments",
                    evidence=[Evidence(use.instance.site, "the instance")],
                    fix=_use_apply(facts, use.function.cls, use.instance),
                )
            elif use.how == "forward" and context.records_graph and not context.is_conditional:
                yield self.finding(
                    use.arguments.site,
                    f"calling `{name}.forward` directly bypasses its backward",
                    remedy=f"call {name}.apply(...)",
                    fix=direct_calls.use_apply(facts, use),
                )
        for check in checks.meant_to_pass(facts):
            instance = check.func if type(check.func) is Instance else None
            cls = instance.cls if instance else check.func
            if type(cls) is Class and cls.is_function and not cls.defines("__call__"):
                call = editing.editable_call(facts.source, check.call.arguments)
                given = (
                    editing.argument(call, 0, "func")
                    if call and not check.call.context.calls
                    else None
                )
                yield self.finding(
                    Site(facts.source, given.value) if given else check.site,
                    f"gradcheck is given the Function `{cls.name}`, not its `apply`, and raises",
                    remedy=f"pass {cls.name}.apply",
                    fix=_use_apply(facts, cls, instance, given.value if given else None),
                )


def _use_apply(
    facts: Facts, cls: Class, instance: Instance | None, mention: cst.BaseExpression | None = None
) -> Fix | None:
    function = next((each for each in facts.functions if each.cls.node is cls.node), None)
    if function is not None and custom_functions.is_legacy(function.forward):
        return legacy.modernise(facts, function)
    edits: list[Edit | None] = [None]
    if instance is None and mention is not None:
        edits = [*editing.append(facts.source, mention, ".apply")]
    elif instance is not None and not cls.defines("__init__"):
        creation = editing.editable_call(facts.source, instance.arguments)
        edits = [*applying.instance_to_apply(facts, creation, instance)] if creation else [None]
        if creation and member_at(instance.site) != "apply":
            fix = editing.whole("Call `apply`", edits, safe=True)
            return vetted(facts, fix, lambda search: other_than_calls(search, [instance.site]))
    return editing.whole("Call `apply`", edits, safe=True)
