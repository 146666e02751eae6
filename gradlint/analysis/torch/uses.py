"""The events of using a model: its call, and the keeping of tensors in a list or a dict."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.data import INPUT, OPAQUE, TENSOR, Data, current, data_in, freeze
from gradlint.analysis.trace.events import LOOP, Event
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import Instance, Map, Ref, Seq, Value, is_constant, is_none

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine

# Of a model, by code outside any model. `value` is the result.
PASS_THROUGH = "pass through"
# Of a list or dict that grows in a loop. `value` is the new item. The site is that of the latest
# expression statement, which is the `append` itself unless its argument has run others.
KEEP = "keep"


def note_call(m: TorchMachine, model: Instance | Data, site: Site) -> Event | None:
    """Emit the start of a model's call. One that may be an evaluation deserves a deep run."""
    context = m.context
    if context.role or context.traced or m.opened or m.rehearsing:
        return None
    may_pile_up = context.records_graph and _is_in_a_loop(m)
    if type(model) is Instance:
        is_own = model.context.block.root is context.block.root
        is_loaded = is_own and has_learnt_weights(model)
        is_evaluated = "eval" in model.methods
        m.training_steps += is_loaded or (is_evaluated and (may_pile_up or _is_listed(m, site)))
    else:
        has_modes_set = "training" in m.writes
        # What a factory in another file has made may turn out to be known.
        is_made_by_a_call = type(model) is Data and model.op == "call"
        may_be_fresh = is_made_by_a_call and not has_modes_set and not context.records_graph
        m.training_steps += may_be_fresh or (has_modes_set and (may_pile_up or _is_listed(m, site)))
    if not m.deep:
        return None
    event = m.emit(PASS_THROUGH, model, site)
    m.effects -= not may_pile_up  # only then does a second pass tell more
    return event


def note_trial(m: TorchMachine, model: Instance, arguments: Arguments) -> None:
    """A program that builds a model and makes its input settles every dtype, device and shape."""
    if m.context.role or m.context.traced or m.opened or m.rehearsing:
        return
    given = [data for value in arguments.values() for data in data_in(value)]
    # A single layer hides nothing from a first run, unless it is moved or cast.
    is_whole = type(model.cls) is not Name or model.cls.last == "Sequential" or model.conversions
    if is_whole and not model.symbolic and not model.holders:
        m.training_steps += any(each.kind == TENSOR and not each.flags & INPUT for each in given)
    whole = [model, *model.holders]
    if not any(each.symbolic for each in whole):
        is_converted = any(each.conversions for each in whole)
        m.training_steps += is_converted or any(map(_is_converted, given))


def _is_converted(data: Data) -> bool:
    is_own = data.kind == TENSOR and not data.flags & INPUT and data.dtype not in (None, "float32")
    return is_own or data.op in ("move", "to", "cuda") or "device" in data.arguments.keywords


def has_learnt_weights(model: Instance) -> bool:
    if "load_state_dict" in model.methods:
        return True
    if type(model.cls) is not Name or model.cls.root == "torch":
        return False
    given = (model.arguments.keywords.get(name) for name in ("pretrained", "weights"))
    return any(each and not is_none(each) and not is_constant(each, False) for each in given)


def note_growth(m: TorchMachine, container: Ref, new: Value) -> None:
    """Emit what a list or dict gains, if that may be a tensor."""
    old = current(container)
    if type(old) is Seq and type(new) is Seq and len(new.items) > len(old.items):
        added, before = new.items, old.items
    elif type(old) is Map and type(new) is Map and new.others:
        added, before = new.others, old.items
    else:
        return
    if m.context.role or m.context.traced or m.rehearsing or not _is_in_a_loop(m):
        return
    for item in (item for item in added if item not in before):
        if any(data.kind in (TENSOR, OPAQUE) for data in data_in(item)):
            m.emit(KEEP, container, m.site(m.dropped or m.scope.source.tree), freeze(item))
            m.effects -= 1


def comprehension_around(site: Site) -> cst.ListComp | cst.DictComp | None:
    """Return the comprehension of one `for` that runs this code for each of its items."""
    inner = site.node
    for node in order.enclosing(*site):
        if isinstance(node, cst.ListComp | cst.DictComp):
            return None if inner is node.for_in or node.for_in.inner_for_in else node
        if isinstance(node, cst.BaseComp | cst.Lambda | cst.BaseSmallStatement):
            break
        inner = node
    return None


def _is_listed(m: TorchMachine, site: Site) -> bool:
    return m.context.records_graph and comprehension_around(site) is not None


def _is_in_a_loop(m: TorchMachine) -> bool:
    return any(block.kind == LOOP for block in m.context.block.outwards())
