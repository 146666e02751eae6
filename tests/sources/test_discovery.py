import os

import pytest

BROKEN = "def\n"


def checked(workspace, *arguments):
    return [finding["path"] for finding in workspace.json(*arguments)]


def fill(workspace, *names):
    for name in names:
        workspace.write(name, BROKEN)


def test_a_walk_takes_modules_and_notebooks_and_skips_environments(workspace):
    fill(workspace, "a.py", "b.ipynb", "c.txt", "build/d.py", ".venv/e.py", "env/f.py")
    fill(workspace, "env/pyvenv.cfg", "conda/conda-meta/history", "conda/g.py")
    fill(workspace, ".ipynb_checkpoints/b.ipynb", "._a.py", "build/._b.ipynb")
    assert checked(workspace) == ["a.py", "b.ipynb", "build/d.py"]
    assert checked(workspace, "c.txt", "env", "a.py", "./a.py") == ["a.py", "c.txt", "env/f.py"]


def test_gitignore_files_nest_and_reach_down_from_above(workspace):
    fill(workspace, "src/a.py", "src/gen_a.py", "src/keep/gen_b.py", "src/out/c.py", "src/d.py")
    workspace.write(".gitignore", b"\xef\xbb\xbfgen_*.py\r\nout/\r\n!\r\n[z-a]\r\n")
    workspace.write("src/keep/.gitignore", "!gen_b.py\n")
    workspace.write(".git/info/exclude", "d.py\n")
    assert checked(workspace) == checked(workspace, "src") == ["src/a.py", "src/keep/gen_b.py"]
    assert checked(workspace, "src/out") == ["src/out/c.py"]


@pytest.mark.parametrize(
    ("pattern", "left"),
    [
        ("old", ["a.py", "src/a.py"]),
        ("src/old/", ["a.py", "src/a.py"]),
        ("a.py", ["src/old/b.py"]),
        ("./a.py", ["src/a.py", "src/old/b.py"]),
        ("src/*.py", ["a.py"]),
        ("src/**/a.py", ["a.py", "src/old/b.py"]),
        ("**/old/**", ["a.py", "src/a.py"]),
    ],
)
def test_exclude_patterns(workspace, pattern, left):
    names = ("a.py", "src/a.py", "src/old/b.py")
    fill(workspace, *names)
    assert checked(workspace, "--exclude", pattern) == left
    workspace.configure(f'extend-exclude = ["{pattern}"]')
    assert checked(workspace) == checked(workspace, "--force-exclude", *names) == left
    assert checked(workspace, *names) == list(names)


def test_exclude_replaces_the_defaults_and_extend_exclude_keeps_them(workspace):
    fill(workspace, "venv/a.py", "old/b.py")
    workspace.configure('extend-exclude = ["old"]')
    assert checked(workspace) == []
    workspace.configure('exclude = ["old"]')
    assert checked(workspace) == ["venv/a.py"]


def test_links_and_special_files_end_cleanly(workspace):
    fill(workspace, "src/a.py")
    os.symlink("..", "src/up")
    os.symlink("loop.py", "loop.py")
    os.symlink("nowhere", "broken.py")
    os.mkfifo("pipe.py")
    messages = {finding["path"]: finding["message"] for finding in workspace.json()}
    assert list(messages) == ["broken.py", "loop.py", "pipe.py", "src/a.py"]
    assert "broken symbolic link" in messages["broken.py"]
    assert "symbolic links" in messages["loop.py"]
    assert "not a regular file" in messages["pipe.py"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root reads everything")
def test_unreadable_files_and_folders_are_findings(workspace):
    workspace.write("a.py", "").chmod(0)
    workspace.write("closed/b.py", "").parent.chmod(0)
    findings = workspace.json()
    (workspace.root / "closed").chmod(0o700)
    assert [(f["path"], f["message"]) for f in findings] == [
        (name, "file not checked: cannot read it: Permission denied") for name in ("a.py", "closed")
    ]
