"""The benchmark's arithmetic and guards. Nothing is timed here."""

import runpy
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def benchmark_script(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return runpy.run_path(str(SCRIPTS / "benchmark.py"))


def test_each_ratio_faces_the_right_way(benchmark_script):
    seconds = {
        "gradlint, timm, cold": [4, 5, 90],
        "gradlint, timm, warm": [1],
        "flake8, timm": [10],
        "TorchFix, timm": [100],
        "ruff, timm": [0.5],
        "gradlint, one file": [3],
        "flake8, one file": [1],
        "gradlint, timm, edited": [0.25],
        "gradlint, timm, import edited": [2],
        "gradlint server, edited file": [2],
        "gradlint server, plain edit": [1],
        "flake8, edited file": [4],
        "gradlint, transformers, cold": [50],
    }
    runs = {k: [benchmark_script["Run"](s, 1200) for s in each] for k, each in seconds.items()}
    assert [figure.row for figure in benchmark_script["figures"](runs, 8)] == [
        "| timm, cold: times as fast as flake8 | 2.00 | at least 1.5 | yes |",
        "| timm, cold: times as fast as TorchFix | 20.00 | at least 15 | yes |",
        "| timm, warm: times as fast as flake8 | 10.00 | at least 60 | no |",
        "| timm, one model file edited: times as fast as flake8 | 40.00 | at least 25 | yes |",
        "| timm, a much-imported file edited: times as fast as flake8 | 5.00 | none |  |",
        "| One file, cold: times as fast as flake8 | 0.33 | at least 1 | no |",
        "| Server, a gradcheck added: times as fast as flake8 | 2.00 | at least 3 | no |",
        "| Server, a plain edit: times as fast as flake8 | 4.00 | at least 3 | yes |",
        "| timm, cold: time over ruff's | 10.00 | none |  |",
        "| transformers: time a line over timm's | 1.25 | at most 1.5 | yes |",
        "| transformers: largest process, GB | 1.20 | at most 1 | no |",
    ]


def test_a_tool_that_crashes_is_not_timed(benchmark_script, tmp_path, capsys):
    with pytest.raises(SystemExit):
        benchmark_script["Command"]("broken", [sys.executable, "-c", "1 / 0"], tmp_path).run()
    assert "broken failed with status 1" in capsys.readouterr().err
