"""Running a whole file: its top level, then each definition for all of its callers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.python import (
    expressions,
    following,
    instances,
    joins,
    lookup,
    marimo,
    statements,
    symbols,
    testing,
)
from gradlint.analysis.python.budget import Budget
from gradlint.analysis.summaries import defaults, stand_ins
from gradlint.analysis.torch import custom_ops, functions, holdings
from gradlint.analysis.torch.machine import TorchMachine
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.context import MODULE_FORWARD, Context
from gradlint.analysis.trace.events import RUN, Block
from gradlint.analysis.trace.values import DTYPE, UNKNOWN, Const, Func, Instance, Ref, Value

# Lightning calls `backward` on what this returns.
_RETURNS_A_LOSS = "training_step"


@dataclass
class Leads:
    """The definitions that lead to a gradcheck, and those that lead to a training step."""

    to_gradcheck: set[cst.CSTNode] = field(default_factory=set)
    to_training: set[cst.CSTNode] = field(default_factory=set)
    # Those of a run that stopped after the top level say nothing of the definitions.
    is_partial: bool = False


class FileRun:
    """One run over a file. The definitions that an earlier run found to lead anywhere are deep."""

    def __init__(self, m: TorchMachine, known: Leads) -> None:
        self.m = m
        self.known = known
        self.found = Leads()
        self._done: set[cst.CSTNode] = set()

    def run(self) -> Leads:
        m = self.m
        with self._depth_for(m.checked.tree):
            if defaults.dtype_may_differ(m):
                m.settings[DTYPE] = UNKNOWN
            self._run_top_level()
        if self.found.to_gradcheck and not (self.known.to_gradcheck or self.known.to_training):
            # Another run is certain, and can find the other leads itself. That does not pay for
            # training, whose top level is too dear to risk running deep twice.
            self.found.is_partial = True
            return self.found
        m.trail.log.clear()
        self._widen_globals()
        no_grad, m.context = m.context.no_grad, Context()
        m.context.no_grad = no_grad
        met: set[cst.CSTNode] = set()
        while pending := [(n, d) for n, d in m.definitions.items() if n not in met]:
            met.update(node for node, _ in pending)
            for _, cls in pending:
                if isinstance(cls, Class):
                    self._run_class(cls)
            # Callers tend to come after their helpers, and cover them with real arguments.
            for _, func in reversed(pending):
                if isinstance(func, Func):
                    self._run_function(func, [])
        # What a deep definition uses is built at the top level.
        for leads in (self.found.to_gradcheck, self.found.to_training):
            leads.update([m.checked.tree] if leads else [])
        return self.found

    def _run_top_level(self) -> None:
        m = self.m
        m.globals.store["__name__"] = Const("__main__")
        cells = marimo.cells(m.checked)
        for statement in m.checked.tree.body:
            # Definitions after an unconditional `raise` or exit are still worth checking.
            if statement not in cells:
                with self._budget_for(statement):
                    statements.run_block(m, [statement])
        for cell in cells:
            body, shown = marimo.code_of(cell)
            with self._budget_for(cell):
                if statements.run_block(m, body) and shown is not None:
                    expressions.evaluate(m, shown)

    def _widen_globals(self) -> None:
        """Forget what functions may change before another one runs."""
        m, store = self.m, self.m.globals.store
        for name in lookup.rebound_globals(m.checked) & store.keys():
            if type(store[name]) in (Const, Ref):
                store[name] = UNKNOWN
            else:
                store[name] = joins.choice(m, [store[name], UNKNOWN], m.site(m.checked.tree))
        instances.open_empty_containers(m, store)

    @contextmanager
    def _depth_for(self, node: cst.CSTNode) -> Iterator[None]:
        m = self.m
        saved, checks, steps = (m.deep, m.tracks_weights), len(m.facts.gradchecks), m.training_steps
        m.tracks_weights = node in self.known.to_gradcheck
        m.deep = m.tracks_weights or node in self.known.to_training
        yield
        m.deep, m.tracks_weights = saved
        if len(m.facts.gradchecks) > checks:
            self.found.to_gradcheck.add(node)
        if m.training_steps > steps:
            self.found.to_training.add(node)

    @contextmanager
    def _budget_for(self, node: cst.CSTNode) -> Iterator[None]:
        m = self.m
        outer, m.budget = m.budget, Budget(deep=m.deep)
        yield
        if m.budget.ran_out:
            m.facts.unfinished.append(m.site(node))
        m.budget = outer

    @contextmanager
    def _definition(self, node: cst.CSTNode) -> Iterator[None]:
        """Run one definition at the depth that it deserves, and undo what it changes."""
        m = self.m
        with self._depth_for(node), self._budget_for(node), m.sandbox():
            m.context = m.context.within(Block(RUN))
            yield

    def _run_class(self, cls: Class) -> None:
        m = self.m
        with self._definition(cls.node):
            for name in cls.bindings.by_name:
                lookup.class_member(m, cls, name)
            m.facts.classes.append(cls)
            if cls.is_function:
                functions.analyse(m, cls)
            instance = stand_ins.instance_of(m, cls)
            if cls.is_module:
                self._run_forward(cls, instance)
            for node in reversed(cls.methods):
                method = Func(node, cls.scope, cls)
                decorators = following.decorators(method)
                given: list[Value] = [cls] if "classmethod" in decorators else [instance]
                self._run_function(method, [] if "staticmethod" in decorators else given)

    def _run_forward(self, cls: Class, instance: Instance) -> None:
        m = self.m
        forward = lookup.class_member(m, cls, "forward")
        if type(forward) is not Func or forward.source is not m.checked:
            return
        if forward.owner is not cls and not cls.methods:
            return  # the base class has been run with the same attributes
        with self._definition(forward.node):
            m.context.role, m.context.owner = MODULE_FORWARD, instance
            is_static = "staticmethod" in following.decorators(forward)
            bound = symbols.parameters(
                m, forward, [] if is_static else [instance], symbols.AN_INPUT
            )
            frame = following.run(m, forward, bound, m.context.copy(), keeps_changes=False)
            self._done.add(forward.node)
            following.mark_results(m, frame, "return")

    def _run_function(self, func: Func, given: list[Value]) -> None:
        m = self.m
        if func.node in self._done or not stand_ins.needs_a_run(m, func):
            return
        self._done.add(func.node)
        if custom_ops.DECORATOR in following.decorators(func) and custom_ops.analyse(m, func):
            return
        if testing.is_test(func):
            with self._depth_for(func.node):
                rows = testing.variants(m, func)
            for row in rows:
                with self._definition(func.node):
                    bound = testing.arguments_of(m, func, given, row)
                    following.run(m, func, bound, m.context.copy(), keeps_changes=False)
            return
        with self._definition(func.node):
            module = given[0] if given and type(given[0]) is Instance else None
            module = module if module is not None and module.is_module else None
            context = stand_ins.context_for(m, func, module)
            since = m.trail.tick()
            bound = symbols.parameters(
                m, func, given, symbols.MAYBE_AN_INPUT if context.entry else symbols.ANYTHING
            )
            frame = following.run(m, func, bound, context, keeps_changes=module is not None)
            m.facts.results[func.node] = frame.returns
            if module is not None:
                if not stand_ins.is_part_of_construction(m, func):
                    holdings.note_plain_containers(m, module, since)
                if syntax.function_name(func.node) == _RETURNS_A_LOSS:
                    following.mark_results(m, frame, "backward")
