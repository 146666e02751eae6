import json
import os
import subprocess
import sys
from pathlib import Path

from ..samples import DROPOUT, SAVED, SAVED_FIXED, notebook

MANIFEST = Path(__file__).parents[2] / ".pre-commit-hooks.yaml"


def commit_everything(folder):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (
        ["init", "--initial-branch=main"],
        ["add", "."],
        ["commit", "--no-verify", "--no-gpg-sign", "-m", "."],
    ):
        subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder, text=True).strip()


def test_the_hook_checks_and_fixes_modules_and_notebooks(workspace, tmp_path, monkeypatch):
    hooks = tmp_path / "hooks"
    hooks.mkdir()
    (hooks / MANIFEST.name).write_bytes(MANIFEST.read_bytes())
    # `system` runs the gradlint under test, where `python` would install one from the network.
    hook = {"id": "gradlint", "language": "system", "args": ["--fix"]}
    config = {"repos": [{"repo": str(hooks), "rev": commit_everything(hooks), "hooks": [hook]}]}
    workspace.write(".pre-commit-config.yaml", json.dumps(config))
    workspace.configure('extend-exclude = ["old"]')
    workspace.write("old/net.py", DROPOUT)
    workspace.write("nb.ipynb", notebook(DROPOUT))
    saved = workspace.write("saved.py", SAVED)
    commit_everything(workspace.root)
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)

    everything = workspace.spawn("run", "--all-files", module="pre_commit")
    assert everything.status == 1
    assert "nb.ipynb:cell 1:7:16: GRD402" in everything.out and "old/" not in everything.out
    assert saved.read_text() == SAVED_FIXED
    excluded = workspace.spawn("run", "--files", "old/net.py", module="pre_commit")
    assert excluded.status == 0 and "Passed" in excluded.out


def test_the_documented_example_needs_only_its_url(workspace, tmp_path, monkeypatch):
    hooks = tmp_path / "hooks"
    hooks.mkdir()
    manifest = MANIFEST.read_text().replace("language: python", "language: system")
    (hooks / MANIFEST.name).write_text(manifest)
    commit_everything(hooks)
    page = (MANIFEST.parent / "docs" / "ci.md").read_text()
    example = page.partition("```yaml\n")[2].partition("```")[0]
    workspace.write(".pre-commit-config.yaml", example.replace("GRADLINT_GIT_URL", str(hooks)))
    workspace.write("net.py", DROPOUT)
    commit_everything(workspace.root)
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    assert "net.py:7:16: GRD402" in workspace.spawn("run", "-a", module="pre_commit").out
