from collections.abc import Iterator

from gradlint.analysis import syntax
from gradlint.analysis.queries import (
    custom_functions,
)
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.trace.facts import (
    Facts,
)
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import legacy


class LegacyFunction(Rule):
    """A Function whose `forward` or `backward` is neither a static nor a class method.

    ## Why it matters
    Functions used to be instances with state. Today calling an instance raises. Through `apply`
    the methods still run, but `self` is then the ctx, so reading anything that `__init__` or the
    class body defines raises AttributeError. Where neither happens, this is a rule about style.

    ## Example
    ```python
    class Scale(torch.autograd.Function):
        def __init__(self, factor):
            self.factor = factor

        def forward(self, x):
            return x * self.factor

        def backward(self, grad):
            return grad * self.factor


    y = Scale(2.0)(x)
    ```

    ## Use instead
    ```python
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.factor = factor
            return x * ctx.factor

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.factor, None


    y = Scale.apply(x, 2.0)
    ```

    ## Silent on
    - Class methods, and static methods whose ctx is named `self`.
    - The `setup_context` style, and a leftover `__init__` beside static methods.

    ## Fix
    Adds `@staticmethod`, renames `self` to `ctx`, turns the constructor's state into arguments
    with `None` gradients, and rewrites this file's call sites to `apply`. Safe: the code raised
    before, or behaves the same. Offered where:
    - the constructor only assigns, nothing that it sets is meant to last from call to call, and
      the methods use no other member of the class;
    - the class has no decorator, `__call__` or class method, and no relative in this file;
    - all over the project, its instances are only called or handed to gradcheck. `Fn().forward(x)`
      works today, and would not with a static method;
    - if it has state, this file has a call that gives it, and nothing uses `apply` or a subclass.

    A call of an instance in another file raised before, and does until GRD202 is mended there.
    """

    code = "GRD201"
    name = "legacy-function"
    reads = "functions"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for function in facts.functions:
            methods = (function.forward, function.backward)
            old = [
                m
                for m in methods
                if m and m.owner is function.cls and custom_functions.is_legacy(m)
            ]
            if not old:
                continue
            method = old[0]
            message = (
                f"`{function.cls.name}.{syntax.function_name(method.node)}` is not a static method"
            )
            uses = [use for use in facts.function_uses if use.function is function]
            called = next((use for use in uses if use.how == "instance"), None)
            if called is not None:
                message += ", and calling an instance raises"
            elif legacy.reads_class_members(function) or legacy.reads_state(function):
                message += ", and raises: under `apply`, `self` is the ctx"
            yield self.finding(
                Site(method.source, method.node),
                message,
                remedy="make forward and backward static, pass state as arguments, and call .apply",
                evidence=[called and Evidence(called.arguments.site, "an instance is called")],
                fix=legacy.modernise(facts, function),
            )
