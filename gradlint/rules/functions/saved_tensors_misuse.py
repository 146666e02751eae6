from collections.abc import Iterator
from functools import partial

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries.saved_tuples import Misuse, misuses
from gradlint.analysis.syntax.aliases import parent_of, passed_at
from gradlint.analysis.syntax.search import is_target
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.data import ARRAY, META, NUMBER, Data
from gradlint.analysis.trace.facts import Facts, Save
from gradlint.analysis.trace.values import Const, Map, Seq, Value, is_none
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import editing, naming
from gradlint.rules.repairs.function_uses import heirs_elsewhere
from gradlint.rules.repairs.vetting import vetted
from gradlint.sources.edits import Edit, Fix

_TITLE = "Use `saved_tensors` as a tuple"
_TAKE_TENSORS = (ops.TENSOR_METHODS | ops.EQUAL_DTYPES | ops.LIKE_FACTORIES | {"where"}) - {"len"}


class SavedTensorsMisuse(Rule):
    """A misuse of `save_for_backward` or `saved_tensors`.

    ## Why it matters
    `saved_tensors` is a tuple, even of one tensor, so calling it, computing with it or unpacking
    it to another count raises. `save_for_backward` takes only tensors and None, and a second call
    replaces the first. `saved_variables` is deprecated.

    ## Example
    ```python
    x = ctx.saved_tensors
    return grad * (x > 0)
    ```

    ## Use instead
    ```python
    (x,) = ctx.saved_tensors
    ```
    Keep numbers and shapes as attributes of ctx.

    ## Silent on
    - Saving None, and starred forms of unknown length.
    - Branches that save different counts.
    - A second call that saves again all that the first did.

    ## Fix
    Unpacks the one saved tensor, drops the call's parentheses, or renames `saved_variables`. Safe:
    the code raised before, or behaves the same. A variable is unpacked only where forward saves
    exactly one tensor, no subclass may save more, and no use treats it as the tuple that it is.
    """

    code = "GRD205"
    name = "saved-tensors-misuse"
    reads = "functions sightings"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for misuse in misuses(facts):
            yield self._misuse(facts, misuse)
        for function in facts.functions:
            for save in function.saves:
                yield from self._save(save)
            for site in function.reads:
                node = site.node
                if type(node) is cst.Attribute and node.attr.value == "saved_variables":
                    rename = editing.replace(site.source, node.attr, "saved_tensors")
                    yield self.finding(
                        site,
                        "`saved_variables` is deprecated",
                        remedy="use saved_tensors",
                        fix=Fix("Use `saved_tensors`", True, (rename,)),
                    )

    def _misuse(self, facts: Facts, misuse: Misuse) -> Diagnostic:
        site = misuse.saved.site or misuse.site
        if misuse.how == "called":
            message, remedy = "`saved_tensors` is a tuple, not a method", "drop the parentheses"
        elif misuse.how == "tensor":
            message = "`saved_tensors` is a tuple, but is used as a tensor"
            remedy = "unpack it: (x,) = ctx.saved_tensors"
        else:
            saved = len(misuse.saved.items)
            message = f"forward saves {saved}, but backward takes {misuse.needs} saved tensors"
            remedy = "unpack exactly what save_for_backward is given"
        return self.finding(
            site,
            message,
            remedy=remedy,
            evidence=[Evidence(misuse.site, "this raises")],
            fix=_repair(facts, misuse, site) if site.source is facts.source else None,
        )

    def _save(self, save: Save) -> Iterator[Diagnostic]:
        saved = save.call.arguments.values()
        if any(map(_is_no_tensor, save.call.arguments.positional)):
            yield self.finding(
                save.call.site,
                "`save_for_backward` takes only tensors and None",
                remedy="keep numbers, shapes and lists as attributes of ctx",
            )
        if save.replaces is not None and not set(save.replaces.arguments.values()) <= set(saved):
            yield self.finding(
                save.call.site,
                "a second `save_for_backward` replaces the first",
                remedy="save all the tensors in one call",
                evidence=[Evidence(save.replaces.site, "what this saves is lost")],
            )


def _is_no_tensor(value: Value) -> bool:
    if type(value) is Data:
        return value.kind in (NUMBER, META, ARRAY) and not _is_only_annotated(value)
    return isinstance(value, Const | Seq | Map) and not is_none(value)


def _is_only_annotated(value: Data) -> bool:
    """An annotation may be wrong; with a default that agrees, it is believed."""
    return value.op == "argument" and value.hint is None


def _repair(facts: Facts, misuse: Misuse, site: Site) -> Fix | None:
    source, node = site
    parent = facts.parents[node]
    if misuse.how == "called" and type(parent) is cst.Call and not parent.args:
        return Fix(_TITLE, True, (Edit(source.outer_span(node)[1], source.span(parent)[1], ""),))
    if misuse.how != "tensor" or not misuse.saved.exact or len(set(misuse.saved.items)) != 1:
        return None
    fix = _take_the_tensor(facts, site)
    for function in facts.functions:
        if site in function.reads:
            # A subclass in this file shares the backward, and may save more.
            if len(function.restored) != 1:
                return None
            fix = vetted(facts, fix, partial(heirs_elsewhere, cls=function.cls))
    return fix


def _take_the_tensor(facts: Facts, site: Site) -> Fix | None:
    source, node = site
    parent = facts.parents[node]
    if type(parent) is not cst.Assign:
        return editing.whole(_TITLE, editing.wrap(source, node, "", "[0]"), safe=True)
    target = parent.targets[0].target
    around = naming.functions_around(facts, node)[0]
    names = (n for n in syntax.variables(around) if n.value == syntax.dotted(target))
    uses = [Site(source, name) for name in names if name is not target]
    if len(parent.targets) > 1 or type(target) is not cst.Name:
        return None
    if not all(_needs_a_tensor(facts, use) for use in uses):
        return None
    return editing.whole(_TITLE, editing.wrap(source, target, "(", ",)"), safe=True)


def _needs_a_tensor(facts: Facts, use: Site) -> bool:
    """`x[0]`, `*x` and `len(x)` work on the tuple, and would mean something else on the tensor."""
    parent, call = parent_of(use), passed_at(use)
    if type(parent) is cst.Arg and call is not None:
        names = {step.op for step in facts.steps_at(call)}
        return not parent.star and bool(names) and names <= _TAKE_TENSORS
    if type(parent) is cst.Subscript:
        return len(parent.slice) > 1
    if type(parent) is cst.Attribute:
        return parent.attr.value not in ("index", "count")
    if type(parent) is cst.BinaryOperation and cst.Tuple in (type(parent.left), type(parent.right)):
        return False
    operators = (cst.BinaryOperation, cst.UnaryOperation, cst.Comparison, cst.ComparisonTarget)
    return is_target(*use) or type(parent) in (*operators, cst.AugAssign, cst.Index)
