import os
import signal
from pathlib import Path

import pytest

from gradlint import analysis
from gradlint.engine.workers import plan

from ..samples import DROPOUT, MAKE_FLOAT32, USES_HELPER


def test_neighbours_share_a_worker_and_outsized_files_go_first():
    sizes = {Path(f"/{folder}/{number:02}.py"): 10 for folder in "ab" for number in range(50)}
    sizes[Path("/a/30.py")] = sizes[Path("/b/40.py")] = 200
    first, second = plan(sizes, 2)
    assert {path.parent.name for path in first} == {"a"}
    assert [path.name for path in second][:3] == ["40.py", "00.py", "01.py"]
    assert sorted([*first, *second]) == sorted(sizes)


def test_any_number_of_workers_gives_the_same(workspace):
    for folder in "abc":
        workspace.write(f"{folder}/helpers.py", MAKE_FLOAT32)
        workspace.write(f"{folder}/user.py", USES_HELPER)
    alone = workspace.json("--no-cache", "--jobs", "1")
    assert len(alone) == 3
    assert workspace.json("--no-cache", "--jobs", "9", "c", "a", "b") == alone


@pytest.mark.parametrize("arguments", [["b.py"], ["-j", "1"], ["-j", "2"]])
def test_a_worker_that_dies_costs_only_its_file(workspace, monkeypatch, arguments):
    real = analysis.analyse

    def analyse(source, *rest):
        if source.path.name == "b.py":
            os.kill(os.getpid(), signal.SIGKILL)
        return real(source, *rest)

    monkeypatch.setattr(analysis, "analyse", analyse)
    for name in "abc":
        workspace.write(f"{name}.py", DROPOUT)
    outcome = workspace.run(*arguments)
    expected = ["a.py:7:16: GRD402", "b.py:1:1: GRD001", "c.py:7:16: GRD402"]
    assert outcome.places == (expected[1:2] if "b.py" in arguments else expected)
    assert "crashed (Killed" in outcome.out
