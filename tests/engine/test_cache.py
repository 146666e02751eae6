import os
import subprocess
import sys
import time

import pytest

import gradlint
from gradlint.engine import workers

from ..samples import DROPOUT, DROPOUT_FIXED, MAKE_FLOAT32, MAKE_FLOAT64, USES_HELPER, notebook

FOUND = ["user.py:4:1: GRD101"]


@pytest.fixture
def checked_afresh(monkeypatch):
    """The names of the files that were not served from the cache."""
    names = []
    real = workers.run_in_workers

    def spy(work, sizes, jobs):
        names.extend(path.name for path in sizes)
        return real(work, sizes, jobs)

    monkeypatch.setattr(workers, "run_in_workers", spy)
    return names


@pytest.mark.parametrize("output_format", ["full", "json"])
def test_a_warm_run_prints_the_same_and_checks_nothing(workspace, checked_afresh, output_format):
    workspace.write("user.py", USES_HELPER)
    workspace.write("helpers.py", MAKE_FLOAT32)
    workspace.write("nb.ipynb", notebook(DROPOUT, "def"))
    cold = workspace.run("--output-format", output_format)
    checked_afresh.clear()
    assert workspace.run("--output-format", output_format) == cold
    assert checked_afresh == []


def on_one_core():
    """With more, a worker is started early, and the command does not wait for its imports."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def test_a_warm_run_imports_neither_libcst_nor_rich(workspace):
    workspace.write("net.py", DROPOUT)
    workspace.run()
    outcome = workspace.spawn(
        env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}, preexec_fn=on_one_core
    )
    assert outcome.places == ["net.py:7:16: GRD402"]
    assert "gradlint.engine.cache" in outcome.err
    assert "libcst" not in outcome.err and " rich" not in outcome.err


def test_an_edit_that_keeps_size_and_time_is_seen_through_an_import(workspace, checked_afresh):
    workspace.write("user.py", USES_HELPER)
    workspace.write("unrelated.py", "")
    helpers = workspace.write("helpers.py", MAKE_FLOAT32)
    assert workspace.run().places == FOUND
    stamp = helpers.stat()
    helpers.write_text(MAKE_FLOAT64)
    os.utime(helpers, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    checked_afresh.clear()
    assert workspace.run().places == []
    assert sorted(checked_afresh) == ["helpers.py", "user.py"]


def test_an_import_that_appears_or_vanishes_is_seen(workspace):
    workspace.write("user.py", USES_HELPER)
    assert workspace.run("user.py").places == []
    helpers = workspace.write("helpers.py", MAKE_FLOAT32)
    assert workspace.run("user.py").places == FOUND
    helpers.unlink()
    assert workspace.run("user.py").places == []


def test_settings_and_the_version_are_part_of_the_key(workspace, checked_afresh, monkeypatch):
    workspace.write("net.py", DROPOUT)
    assert workspace.run("--ignore", "GRD402").status == 0
    assert workspace.run().status == 1
    monkeypatch.setattr(gradlint, "__version__", "99")
    workspace.run()
    assert checked_afresh == ["net.py"] * 3


def test_module_bases_are_part_of_the_key_in_any_order(workspace, checked_afresh):
    workspace.write("net.py", DROPOUT)
    for bases, checks in [('"a.A"', 1), ('"a.A", "b.B"', 2), ('"b.B", "a.A"', 2)]:
        workspace.configure(f"module-bases = [{bases}]")
        workspace.run()
        assert len(checked_afresh) == checks


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b",7,16,", b",8,16,")],
    ids=["emptied", "cut off", "altered"],
)
def test_a_damaged_entry_is_ignored(workspace, damage):
    workspace.write("net.py", DROPOUT)
    cold = workspace.run()
    (entry,) = workspace.cache.glob("*.entry")
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert entry.read_bytes() != whole
    assert workspace.run() == cold


def test_a_cache_that_cannot_be_written_is_no_error(workspace):
    workspace.write("net.py", DROPOUT)
    uncached = workspace.run("--no-cache")
    assert not workspace.cache.exists()
    workspace.cache.write_text("a file where the folder should be")
    assert workspace.run() == uncached


def test_stdin_and_diffs_leave_the_files_entry_true(workspace):
    workspace.write("net.py", DROPOUT)
    assert workspace.run("--stdin-filename", "net.py", stdin=DROPOUT_FIXED).status == 0
    workspace.run("--diff", "--unsafe-fixes")
    assert workspace.run().places == ["net.py:7:16: GRD402"]


def test_concurrent_runs_agree(workspace):
    for number in range(12):
        workspace.write(f"net{number}.py", DROPOUT)
    command = [sys.executable, "-m", "gradlint", "-q"]
    runs = [subprocess.Popen(command, stdout=-1, stderr=-1) for _ in range(3)]
    assert {run.communicate() for run in runs} == {(workspace.run("--no-cache").data, b"")}


def test_old_entries_are_pruned_and_other_files_are_not(workspace):
    workspace.cache.mkdir()
    old = [workspace.cache / name for name in ("0" * 32 + ".entry", "notes.entry")]
    for file in old:
        file.touch()
        os.utime(file, (0, time.time() - 40 * 24 * 3600))
    workspace.write("net.py", "")
    workspace.run()
    assert [file.exists() for file in old] == [False, True]


def test_a_new_script_that_sets_the_default_device_is_noticed(workspace):
    workspace.write("pyproject.toml", "")
    text = "import torch\ndef rays():\n    return torch.ones(3).cuda() + torch.ones(3)\n"
    workspace.write("models/rays.py", text)
    assert [place[-6:] for place in workspace.run("models").places] == ["GRD308"]
    script = workspace.write("run.py", "import torch\ntorch.set_default_device('cuda')\n")
    assert workspace.run("models").places == []
    script.unlink()
    assert len(workspace.run("models").places) == 1
