import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from gradlint.cli.group import gradlint

from .harness.torch_runner import TorchRunner


@pytest.fixture(autouse=True, scope="session")
def _isolated_from_the_user(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADLINT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("FORCE_COLOR", raising=False)
        patch.delenv("NO_COLOR", raising=False)
        yield


@pytest.fixture(scope="session")
def torch_runner():
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs torch")
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    with TorchRunner() as runner:
        yield runner


class Outcome(NamedTuple):
    status: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode()

    @property
    def places(self):
        """`path:line:col: CODE` of each line of concise output."""
        return [line[: line.index(": GRD") + len(": GRD000")] for line in self.out.splitlines()]


class Workspace:
    """A scratch project that is also the working folder."""

    def __init__(self, root: Path, cache: Path):
        self.root = root
        self.cache = cache

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def configure(self, settings, folder="."):
        return self.write(f"{folder}/pyproject.toml", f"[tool.gradlint]\n{settings}\n")

    def run(self, *arguments, stdin=None):
        """Run the command in this process, whose workers inherit any patches."""
        done = CliRunner().invoke(
            gradlint, list(map(str, arguments)), stdin, catch_exceptions=False
        )
        return Outcome(done.exit_code, done.stdout_bytes, done.stderr)

    def json(self, *arguments):
        return json.loads(self.run("--output-format", "json", *arguments).out)

    def spawn(self, *arguments, module="gradlint", stdin=None, **options):
        """Run a command in a process of its own."""
        command = [sys.executable, "-m", module, *map(str, arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, timeout=120, **options)
        return Outcome(done.returncode, done.stdout, done.stderr.decode())


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    root = tmp_path.resolve() / "project"
    (root / ".git").mkdir(parents=True)
    monkeypatch.chdir(root)
    monkeypatch.setenv("GRADLINT_CACHE_DIR", str(tmp_path / "cache"))
    return Workspace(root, tmp_path / "cache")
