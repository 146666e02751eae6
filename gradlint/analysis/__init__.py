"""What a file's code means: names, classes, values, events, and facts about torch."""

from __future__ import annotations

from pathlib import Path

from gradlint.analysis.python.expressions import EVALUATORS, observed
from gradlint.analysis.summaries.definitions import FileRun, Leads
from gradlint.analysis.summaries.forwards import Forwards
from gradlint.analysis.summaries.relevance import Relevance
from gradlint.analysis.syntax.project import Project
from gradlint.analysis.torch.library import Torch
from gradlint.analysis.torch.machine import TorchMachine
from gradlint.analysis.trace.facts import Facts
from gradlint.sources.reader import Reader
from gradlint.sources.source import Source


def analyse(
    source: Source,
    reader: Reader,
    source_roots: tuple[Path, ...] = (),
    module_bases: frozenset[str] = frozenset(),
    *,
    observe: bool = False,
) -> Facts:
    """Interpret one file. Other files are read through `reader`, and only on demand."""
    project = Project(source, reader, source_roots)

    def run(known: Leads) -> tuple[Facts, Leads]:
        facts = Facts(source, project)
        facts.analyse_other = lambda other: analyse(other, reader, source_roots, module_bases)
        return facts, FileRun(_machine(facts, module_bases, observe), known).run()

    facts, leads = run(Leads())
    if leads.is_partial:
        facts, leads = run(leads)
        if leads.to_gradcheck | leads.to_training <= {source.tree}:
            return facts
    # The run has shown which definitions deserve a deep one.
    return run(leads)[0] if leads.to_gradcheck or leads.to_training else facts


def _machine(facts: Facts, module_bases: frozenset[str], observe: bool) -> TorchMachine:
    machine = TorchMachine(facts, module_bases)
    machine.evaluators = EVALUATORS
    if observe:
        facts.observed = []
        machine.evaluators = {kind: observed(each) for kind, each in EVALUATORS.items()}
    machine.library = Torch(machine)
    machine.apply_summary = Forwards(machine).apply
    relevance = Relevance(machine)
    machine.is_worth_following, machine.is_worth_building = relevance.of_call, relevance.of_object
    return machine
