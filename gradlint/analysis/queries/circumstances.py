"""What may change a step's devices and dtypes without showing in its operands."""

from __future__ import annotations

from collections.abc import Iterable, Set

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax.imports import imported_files
from gradlint.analysis.syntax.project import mentions
from gradlint.analysis.torch.modules import with_holders
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.context import Context
from gradlint.analysis.trace.data import Data, alternatives
from gradlint.analysis.trace.events import WITH, Arm, Block
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import Instance
from gradlint.sources.source import Source

PLAIN_MANAGERS = words("no_grad enable_grad inference_mode set_grad_enabled tqdm trange open")


def is_managed(context: Context, besides: Set[str] = PLAIN_MANAGERS) -> bool:
    """Whether code runs in a `with` of anything else, which may set a mode or a default."""
    sites = (block.site for block in context.block.outwards() if block.kind == WITH)
    items = (item for s in sites if s and type(s.node) is cst.With for item in s.node.items)
    names = (syntax.callee(item.item).rpartition(".")[2] for item in items)
    return any(name not in besides for name in names)


def may_set_a_default(facts: Facts, source: Source, setter: str) -> bool:
    """Whether this file, the checked one or one that it imports calls `set_default_...`."""
    return any(facts.once(_sets, s, setter, key=(s, setter)) for s in (source, facts.source))


def _sets(facts: Facts, source: Source, setter: str) -> bool:
    paths = imported_files(facts.project) if source is facts.source else []
    texts = [source.text, *(facts.project.reader.text(path) or "" for path in paths)]
    return any(mentions(text, setter, "set_default_tensor_type") for text in texts)


def is_hooked(modules: Iterable[Instance]) -> bool:
    """Whether a hook may replace the inputs of one of these."""
    around = (holder for each in modules for holder in with_holders(each))
    return any("register_forward_pre_hook" in each.methods for each in around)


def is_a_dispatch(block: Block) -> bool:
    """Whether it is the call of one of several objects that a variable may hold."""
    if type(block) is not Arm or block.branch.test is not None or block.site is None:
        return False
    return type(block.branch.reads) is Data and type(block.site.node) is not cst.Match


def dispatches(context: Context) -> list[Arm]:
    return [each for each in context.block.outwards() if type(each) is Arm and is_a_dispatch(each)]


def candidates(dispatch: Arm) -> list[Instance]:
    return [each for each in alternatives(dispatch.branch.reads) if type(each) is Instance]
