import os
import resource
import signal
import subprocess
import sys

import pytest

from gradlint.fixes import rounds

from ..samples import SAVED, SAVED_FIXED


def test_mode_and_links_survive(workspace):
    target = workspace.write("real/a.py", SAVED)
    target.chmod(0o751)
    os.symlink("real/a.py", "link.py")
    assert workspace.run("--fix").status == 0
    assert os.readlink("link.py") == "real/a.py"
    assert (target.read_text(), target.stat().st_mode & 0o777) == (SAVED_FIXED, 0o751)
    assert os.listdir("real") == ["a.py"]


def test_a_read_only_file_keeps_its_finding_and_the_others_are_fixed(workspace):
    locked, free = workspace.write("a.py", SAVED), workspace.write("b.py", SAVED)
    locked.chmod(0o444)
    outcome = workspace.run("--fix")
    assert "a.py: not fixed: cannot write it: the file is read-only" in outcome.err
    assert "1 fixed, 1 finding left" in outcome.err
    assert (outcome.status, locked.read_text(), free.read_text()) == (1, SAVED, SAVED_FIXED)


def test_a_write_that_runs_out_of_room_leaves_the_old_file(workspace):
    path = workspace.write("src/a.py", SAVED)
    outcome = workspace.spawn(
        "--fix",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert "a.py: not fixed: cannot write it: File too large" in outcome.err
    assert (outcome.status, path.read_text(), os.listdir("src")) == (1, SAVED, ["a.py"])


def test_a_kill_in_mid_write_leaves_the_old_file(workspace):
    path = workspace.write("a.py", SAVED)
    program = (
        "import os, gradlint.cli; os.fsync = lambda _: os.kill(os.getpid(), 9); gradlint.cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", program, "--fix"], timeout=120)
    assert (done.returncode, path.read_text()) == (-signal.SIGKILL, SAVED)


@pytest.mark.parametrize("moment", ["choose", "save"])
def test_a_file_edited_meanwhile_keeps_the_edit(workspace, monkeypatch, moment):
    path = workspace.write("a.py", SAVED)
    real = getattr(rounds, moment)

    def edit_first(*arguments):
        path.write_text(f"# mine\n{SAVED}")
        return real(*arguments)

    monkeypatch.setattr(rounds, moment, edit_first)
    outcome = workspace.run("--fix")
    assert "a.py: not fixed: it changed after it was read" in outcome.err
    assert (outcome.status, path.read_text()) == (1, f"# mine\n{SAVED}")
