"""Tests that each need a server of their own."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ...harness.editor import editor_session, span, until
from ...samples import DROPOUT, DROPOUT_FIXED, FLOAT32_CHECK

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def status(process_id):
    """The state and the parent's id; a process that is gone counts as a zombie."""
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return ["Z", ""]


def worker_of(editor):
    running = filter(str.isdigit, os.listdir("/proc"))
    (worker,) = (int(each) for each in running if status(each)[1] == str(editor.process.pid))
    return worker


@needs_proc
@pytest.mark.asyncio
async def test_a_crash_of_the_worker_is_a_diagnostic_and_the_next_edit_is_checked(workspace):
    path = workspace.root / "net.py"
    async with editor_session() as editor:
        editor.open(path, DROPOUT)
        await editor.diagnostics(path, ["GRD402"])
        worker = worker_of(editor)
        os.kill(worker, signal.SIGSTOP)
        editor.type(path, DROPOUT_FIXED)
        asked = asyncio.ensure_future(editor.hover(path, 1, 0))  # waits for the check
        await asyncio.sleep(0)
        await editor.hover("untitled:other", 0, 0)  # answered meanwhile
        await asyncio.sleep(0.2)
        os.kill(worker, signal.SIGKILL)
        assert await asked is None
        (found,) = await editor.diagnostics(path, ["GRD001"])
        assert "crashed (Killed" in found.message
        editor.type(path, DROPOUT)
        await editor.diagnostics(path, ["GRD402"])
        assert editor.messages == []
        worker = worker_of(editor)
    assert (editor.process.returncode, status(worker)[0]) == (0, "Z")


@needs_proc
@pytest.mark.asyncio
async def test_the_worker_ends_with_a_killed_server(workspace):
    with pytest.raises(InterruptedError):
        async with editor_session() as editor:
            await editor.hover("untitled:none", 0, 0)
            worker = worker_of(editor)
            raise InterruptedError
    await until(lambda: status(worker)[0] == "Z")


@pytest.mark.asyncio
async def test_a_plain_client_in_utf8_whose_folder_shadows_our_imports(workspace):
    for name in ("pickle.py", "signal.py", "libcst.py"):
        workspace.write(name, "raise SystemExit('imported')")
    path = workspace.root / "a.py"
    command = [sys.executable, "-I", "-m", "gradlint"]
    async with editor_session(None, ["utf-8"], command, workspace.root) as editor:
        editor.open(path, FLOAT32_CHECK.replace("\ntorch.", "\n'é😀'; torch."))
        (found,) = await editor.diagnostics(path, ["GRD101"])
        assert span(found.range)[:2] == (3, 10)
        assert found.related_information is None and "\na.py:3: float32" in found.message
        assert (await editor.hover(path, 3, 10)).kind == "plaintext"
        *_, noqa = await editor.actions(path, 3)
        assert list(noqa.edit.changes) == [path.as_uri()]


def test_without_pygls_the_message_says_what_to_install():
    program = "import sys; sys.modules['pygls'] = None; from gradlint.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "server"], capture_output=True, input=b"")
    assert (done.returncode, done.stdout) == (2, b"")
    assert done.stderr.startswith(b"error: the language server needs pygls")
