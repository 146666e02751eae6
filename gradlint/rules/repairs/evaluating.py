"""Putting an evaluation in eval mode, and under `no_grad`."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import certainty, model_code, ordering, recording, scoring
from gradlint.analysis.queries.passes import passes
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.project import mentions
from gradlint.analysis.syntax.search import Search
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import effects
from gradlint.analysis.trace.events import ESCAPE
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.repairs import editing, naming, statements, vetting
from gradlint.sources.edits import Fix
from gradlint.sources.source import Source

_LEAVING = (cst.Return, cst.Yield, cst.Await)
_DEFINITIONS = (cst.FunctionDef, cst.Lambda, cst.ClassDef)


def switch_mode(facts: Facts, found: scoring.Scoring) -> Fix | None:
    """Call `eval()` before an evaluation, and put the mode back for any training that follows."""
    source, (home, node) = facts.source, found.run.call.site
    model = syntax.dotted(node.func) if type(node) is cst.Call and home is source else ""
    if not model or scoring.has_modes_set(facts, found.model):
        return None
    if model_code.overrides_modes(found.model) or model_code.branches_on_mode(found.model):
        return None
    calls = [each.call for each in passes(facts).all if each.call.site == found.run.call.site]
    if not certainty.come_with_every_call(facts, found.run.call.site, calls):
        return None
    statement = _evaluation_around(facts, node, model)
    indent = editing.indentation(source, statement) if statement else None
    if statement is None or indent is None:
        return None
    before, after = [f"{model}.eval()"], ""
    is_top_level = order.scope_of(source, node) is source.tree
    if not is_top_level:
        # The function may have callers in either mode.
        saved = f"{model.rpartition('.')[2].strip('_')}_was_training"
        scope = order.scope_of(source, node)
        if any(name.value == saved for name in syntax.variables(scope)):
            return None
        before.insert(0, f"{saved} = {model}.training")
        after = f"{model}.train({saved})"
    elif _may_train_later(facts, found, statement):
        after = f"{model}.train()"
    if after and (_may_leave(statement) or source.ends_cell(statement)):
        return None
    edits = [editing.insert_lines_before(source, statement, before)]
    if after:
        edits.append(editing.insert(_end_of_line(source, statement), f"\n{indent}{after}"))
    return editing.whole("evaluate in eval mode", edits, safe=False)


def _evaluation_around(facts: Facts, node: cst.CSTNode, model: str) -> cst.CSTNode | None:
    """Return the outermost loop or `with` around a call that does no training, or else its line."""
    source = facts.source
    busy = {site.node for site in passes(facts).training_sites}
    for event in facts.events:
        if event.kind in (effects.BACKWARD, effects.STEP, effects.MODE):
            busy.update(site.node for site in (event.site, *event.context.calls))
    found = None
    for around in order.enclosing(source, node):
        if isinstance(around, cst.IfExp | cst.BooleanOperation):
            return None  # the model may be None
        if isinstance(around, (*_DEFINITIONS, cst.If, cst.Try)):
            break
        if isinstance(around, cst.SimpleStatementLine | cst.For | cst.While | cst.With):
            if not busy.isdisjoint(syntax.walk(around)):
                break
            if not statements.keeps_meaning(facts, [model], around, around):
                break
            if found is not None and _may_leave(around):
                break
            found = around
    return found


def _may_leave(statement: cst.CSTNode) -> bool:
    is_a_loop = isinstance(statement, cst.For | cst.While)
    kinds = _LEAVING if is_a_loop else (*_LEAVING, cst.Break, cst.Continue)
    return any(isinstance(node, kinds) for node in syntax.walk(statement))


def _may_train_later(facts: Facts, found: scoring.Scoring, statement: cst.CSTNode) -> bool:
    source, call = facts.source, found.run.call
    if any(isinstance(n, cst.For | cst.While) for n in order.enclosing(source, statement)):
        return True
    later = (event for event in facts.events if not ordering.is_before(event, call))
    return any(
        e.kind == effects.BACKWARD or e.kind == ESCAPE and e.subject is found.model for e in later
    )


def _end_of_line(source: Source, statement: cst.CSTNode) -> int:
    last = statement
    while not isinstance(last, cst.SimpleStatementLine | cst.SimpleStatementSuite):
        lines = (n for n in syntax.walk(last) if isinstance(n, cst.BaseSmallStatement))
        last = order.parents(source)[max(lines, key=source.span)]
    end = source.text.find("\n", source.span(last.body[-1])[1])
    return len(source.text) if end < 0 else end


def stop_recording(facts: Facts, found: recording.Recording) -> Fix | None:
    """Put the statement that calls the model under `no_grad`."""
    source, node = facts.source, found.site.node
    if found.loop.source is not source:
        return None
    if model_code.may_need_a_graph(facts, found.run.model):
        return None
    line = order.parents(source)[order.statement_of(source, node)]
    indent = editing.indentation(source, line)
    no_grad = naming.spell(facts, "torch.no_grad", node)
    if type(line) is not cst.SimpleStatementLine or indent is None or no_grad is None:
        return None
    nodes = list(syntax.walk(line))
    if any(isinstance(each, cst.Yield | cst.Await | cst.Lambda) for each in nodes):
        return None
    if any(site.node in nodes for site in passes(facts).training_sites):
        return None
    # The rest of a statement with a comprehension may bring in weights that are trained.
    trained = {step.site.node for steps in passes(facts).backwards.values() for step in steps}
    if found.loop.node in nodes and not trained.isdisjoint(nodes):
        return None
    start, end = source.span(line.body[0])[0], source.span(line.body[-1])[1]
    text = source.text[start:end]
    if re.search(r"\"\"\"|'''|\\\n", text):
        return None
    unit = source.indent
    edits = [editing.insert(start, f"with {no_grad}():\n{indent}{unit}")]
    edits += [editing.insert(start + each.end(), unit) for each in re.finditer(r"\n(?!\n)", text)]
    is_safe = recording.is_in_whole_program(facts, found.run)
    fix = editing.whole("call the model under no_grad", edits, safe=is_safe)
    return vetting.vetted(facts, fix, lambda search: _differentiating_callers(facts, found, search))


def _differentiating_callers(
    facts: Facts, found: recording.Recording, search: Search
) -> Iterator[Site]:
    """Yield the calls, in other files that run a backward, of the functions around a loop."""
    sites = (found.site, *found.run.call.context.calls)
    around = (naming.functions_around(facts, s.node) for s in sites if s.source is facts.source)
    for name in {syntax.function_name(function) for each in around for function in each}:
        for source in search.files(name):
            if source is not facts.source and mentions(source.text, "backward", "grad"):
                calls = (node for node in syntax.walk(source.tree) if type(node) is cst.Call)
                named = (c for c in calls if syntax.dotted(c.func).rpartition(".")[2] == name)
                yield from (Site(source, call) for call in named)
