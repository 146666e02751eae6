"""What may change a step's devices and dtypes without showing in its operands."""

from __future__ import annotations

from collections.abc import Iterable, Set

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.imports import imported_files
from gradlint.analysis.syntax.project import mentions
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch.modules import with_holders
from gradlint.analysis.torch.tables import ops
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


def may_inherit_a_device(facts: Facts, made: Data | Instance, entry: Site) -> bool:
    """Whether the program that imports this code may have given `made` another default device.

    `entry` is where the run starts. This reads other files, so ask only about a finding.
    """
    if type(made) is Data and not _takes_the_default(made):
        return False
    is_the_program = type(order.scope_of(*entry)) is cst.Module
    return not is_the_program and facts.once(_is_set_around)


def _takes_the_default(made: Data) -> bool:
    if made.op in ops.CONSTRUCTORS:
        return made.op == "Tensor"
    return made.op in ops.FACTORIES and made.op != "from_numpy" and made.device != "cpu"


def _is_set_around(facts: Facts) -> bool:
    project = facts.project
    texts = (project.reader.text(path) or "" for path in project.scripts_above())
    return any(mentions(text, "set_default_device", "set_default_tensor_type") for text in texts)


def entry_of(step: Data) -> Site:
    return (*step.context.calls, step.site)[0]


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
