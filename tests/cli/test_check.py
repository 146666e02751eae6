import contextlib
import os
import pty
import signal
import subprocess
import sys

import pytest

from gradlint import __version__
from gradlint.rules.catalogue import all_rules

from ..samples import DROPOUT, MAKE_FLOAT32, USES_HELPER

# The command, with an analysis that announces each file and then takes its time.
SLOW = """
import os, sys, time, gradlint.analysis as a, gradlint.cli, gradlint.report.progress as p
real, pause = a.analyse, float(sys.argv.pop(1))
a.analyse = lambda *given: (os.write(1, b"%d\\n" % os.getpid()), time.sleep(pause), real(*given))[2]
p._PATIENCE_SECONDS = 0
gradlint.cli.main()
"""


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=theirs, stderr=theirs, env=environment
    ):
        os.close(theirs)
        seen = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                seen += chunk
    os.close(ours)
    return seen.decode()


def test_check_is_the_default_command_and_the_current_folder_its_default_path(workspace):
    workspace.write("net.py", DROPOUT)
    outcome = workspace.run()
    assert outcome == workspace.run("check", ".") == workspace.run(workspace.root / "net.py")
    assert (outcome.status, outcome.places) == (1, ["net.py:7:16: GRD402"])
    assert outcome.err == "Checked 1 file: 1 finding.\n1 fixable with --fix --unsafe-fixes.\n"
    assert workspace.run("--exit-zero", "--quiet") == (0, outcome.data, "")


def test_nothing_to_check_is_said_and_is_no_failure(workspace):
    assert workspace.run("--output-format", "json") == (
        0,
        b"[]\n",
        "No Python files or notebooks to check.\n",
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent\x1b.py"], "absent\\x1b.py: no such file or folder"),
        (["--select", "GRD1,GRD420"], "unknown rule `GRD420`; did you mean"),
        (["--config", "absent.toml"], "absent.toml: cannot read it"),
        (["--config", "a.toml", "--isolated"], "cannot be used together"),
        (["-", "."], "stdin cannot be checked together"),
        (["--jobs", "0"], "--jobs"),
        (["explain", "GRD4022"], "did you mean `GRD402`?"),
    ],
)
def test_wrong_usage(workspace, arguments, message):
    outcome = workspace.run(*arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_stdin_takes_its_imports_and_settings_from_its_name(workspace):
    workspace.write("src/helpers.py", MAKE_FLOAT32)
    workspace.configure('extend-exclude = ["src"]')
    named = ("-", "--stdin-filename", "src/new.py")
    assert workspace.run(*named, stdin=USES_HELPER).places == ["src/new.py:4:1: GRD101"]
    assert workspace.run(*named, "--force-exclude", stdin=USES_HELPER).status == 0
    assert workspace.run("-", stdin=DROPOUT).places == ["stdin:7:16: GRD402"]


def test_explain_and_version(workspace):
    page = workspace.run("explain", "grd402").out
    assert page == workspace.run("explain", "functional-dropout-ignores-mode").out
    assert page.startswith("# GRD402: functional-dropout") and "## Use instead" in page
    listing = workspace.run("explain").out
    assert all(code in listing for code in all_rules()) and "GRD002* unused-noqa" in listing
    assert workspace.run("--version").out == f"gradlint {__version__}\n"


def test_help_lists_every_command(workspace):
    commands = workspace.run("--help").out.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in commands] == [
        "check",
        "explain",
        "verify",
        "watch",
        "server",
    ]


def test_checking_imports_neither_torch_nor_the_users_code(workspace):
    workspace.write("user.py", USES_HELPER)
    workspace.write("helpers.py", f"{MAKE_FLOAT32}open('ran', 'w')\n")
    outcome = workspace.spawn(env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in outcome.err.splitlines()}
    assert outcome.places == ["user.py:4:1: GRD101"]
    assert "libcst.native" in imported and "torch" not in imported and not os.path.exists("ran")


def test_a_terminal_gets_progress_then_the_full_format_in_colour(workspace):
    workspace.write("a.py", DROPOUT)
    workspace.write("b.py", "")
    seen = on_a_terminal("-c", SLOW, "0")
    assert "1/2" in seen and "^^^^" in seen and "\x1b[31m" in seen


def test_a_diff_on_a_terminal_is_escaped(workspace):
    workspace.write("a.py", f"{DROPOUT}# \x1b[2J\n")
    assert "# \\x1b[2J" in on_a_terminal("-m", "gradlint", "--diff", "--unsafe-fixes")


def test_a_closed_pipe_ends_quietly(workspace):
    workspace.write("net.py", DROPOUT)
    workspace.run()
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([sys.executable, "-m", "gradlint", "-q"], stdout=writing, stderr=-1)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_terminal_that_cannot_show_a_name_gets_an_escape(workspace):
    workspace.write("é.py", DROPOUT)
    workspace.run()
    outcome = workspace.spawn(env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert outcome.places == ["\\xe9.py:7:16: GRD402"]


def test_ctrl_c_ends_quietly_and_leaves_no_worker(workspace):
    workspace.write("a.py", "")
    with subprocess.Popen(
        [sys.executable, "-c", SLOW, "100"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        worker = int(process.stdout.readline())
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=60) == (b"", b"")
    assert process.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


def test_busy_workers_end_when_the_command_is_killed(workspace):
    workspace.write("a.py", "")
    workspace.write("b.py", "")
    command = [sys.executable, "-c", SLOW, "100", "--jobs", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as process:
        assert process.stdout.readline() != process.stdout.readline()
        process.kill()
        # The pipe closes only when the workers, which share it, are gone too.
        assert process.communicate(timeout=60)[0] == b""
