"""Fixes that change what a forward hook sees."""

from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.search import Search, attribute_of_self
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.repairs.vetting import vetted
from gradlint.sources.edits import Fix

_REGISTERING = (
    "register_forward_hook",
    "register_forward_pre_hook",
    "register_module_forward_hook",
    "register_module_forward_pre_hook",
)


def unless_hooked(facts: Facts, fix: Fix | None, step: Data) -> Fix | None:
    """A hook may keep what its module takes or gives, and count on seeing later changes.

    Each hook in this file objects. One in another file does if that file imports the step's
    class, or if the hook is put on an attribute that the step's function uses.
    """
    source, node = step.site
    classes = {e.name.value for e in order.enclosing(source, node) if type(e) is cst.ClassDef}
    layers = {attribute_of_self(source, e) for e in syntax.walk(order.scope_of(source, node))}

    def hooks(search: Search) -> Iterator[Site]:
        for word in _REGISTERING:
            for file in search.files(word):
                parents = order.parents(file)
                has_class = file is facts.source or _takes_one_of(parents, classes)
                for name in (n for n in parents if type(n) is cst.Name and n.value == word):
                    spelt = {e.value for e in syntax.walk(parents[name]) if type(e) is cst.Name}
                    if has_class or spelt & layers:
                        yield Site(file, name)

    return vetted(facts, fix, hooks)


def _takes_one_of(parents: dict[cst.CSTNode, cst.CSTNode], classes: set[str]) -> bool:
    """Whether a file names a class that it does not define itself."""
    names = [node for node in parents if type(node) is cst.Name and node.value in classes]
    return bool(names) and not any(type(parents[name]) is cst.ClassDef for name in names)
