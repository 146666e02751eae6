"""A walk finds the files that the real git does not ignore."""

import os
import random
import subprocess

import pytest

from gradlint.sources.discovery import walk

FOLDERS = ["", "a/", "b/", "a/b/", "a/gen/", "b/a/", "a/b/gen/", "d.py/", ".hid/", "é x/"]
NAMES = ["a.py", "b.py", "gen_1.py", "#c.py", "!c.py", "[a].py", "é.py"]
PARTS = [
    *("*", "*", "**", "***", "*.py", "*.py", "a", "b", "gen", "gen*", "a.py", "d.py", "?", "?.py"),
    *("??.py", ".*", "[ab]", "[!a]*", "[^b].py", "[a-c]*", "*[[:digit:]].py", "[z-a]"),
    *(
        "**.py",
        "\\#c.py",
        "#c.py",
        "\\!c.py",
        "\\[a].py",
        "é*",
        "*\\ x",
        "{a,b}",
        "A.PY",
        "",
    ),
]
ALONE = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "XDG_CONFIG_HOME": os.devnull}


def git(root, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=root, env=os.environ | ALONE)


@pytest.fixture
def repository(tmp_path):
    git(tmp_path, "init", "-q")
    (tmp_path / ".git/info").mkdir(exist_ok=True)
    for folder in FOLDERS:
        (tmp_path / folder).mkdir(exist_ok=True)
        for name in NAMES:
            (tmp_path / folder / name).touch()
    return tmp_path


def by_git(root):
    listed = os.fsdecode(git(root, "ls-files", "-oz", "--exclude-standard")).split("\0")
    return {name for name in listed if name.endswith(".py")}


def walked(root, folder=""):
    return {path.relative_to(root).as_posix() for path in walk(root / folder, lambda _: False)}


def pattern(draw):
    parts = draw.choices(PARTS, k=draw.choice([1, 1, 1, 2, 2, 3]))
    before = draw.choice(["", "", "", "!", "!", "/", "!/"])
    return before + "/".join(parts) + draw.choice(["", "", "", "", "/", "/", " ", "\r"])


@pytest.mark.parametrize("seed", range(4))
def test_generated_patterns_mean_what_they_mean_to_git(repository, seed):
    draw = random.Random(seed)
    places = [".git/info/exclude", ".gitignore", "a/.gitignore", "a/b/.gitignore"]
    outcomes = set()
    for _ in range(100):
        texts = {p: "\n".join(pattern(draw) for _ in range(draw.randrange(5))) for p in places}
        for place, text in texts.items():
            (repository / place).write_bytes(text.encode())
        kept = by_git(repository)
        assert walked(repository) == kept, texts
        if below := {name for name in kept if name.startswith("a/b/")}:
            assert walked(repository, "a/b") == below, texts
        outcomes.add(frozenset(kept))
    assert len(outcomes) > 30


@pytest.mark.parametrize(
    "text", ["*\n!*/\n!*.py\n", "*.py\n!*/\n", "a/**\n!a/**/\n!b.py\n", "/*\n!/a\n/a/*\n!/a/b/\n"]
)
def test_allow_lists(repository, text):
    (repository / ".gitignore").write_text(text)
    assert walked(repository) == by_git(repository)


@pytest.mark.parametrize("text", ["[a", "a\\/", "a.py\\", "a//a.py", "!", "/"])
def test_a_malformed_pattern_ignores_nothing(repository, text):
    (repository / "[a").mkdir()
    (repository / "[a/a.py").touch()
    (repository / ".gitignore").write_text(text)
    assert walked(repository) == by_git(repository) >= {"[a/a.py", "a/a.py"}


def test_a_repository_inside_another_has_only_its_own_rules(repository):
    (repository / ".gitignore").write_text("a.py\n")
    git(repository / "b", "init", "-q")
    (repository / "b/.git/info").mkdir(exist_ok=True)
    (repository / "b/.git/info/exclude").write_text("b.py\n")
    inner = {name[2:] for name in walked(repository) if name.startswith("b/")}
    assert inner == by_git(repository / "b")


def test_a_linked_ignore_file_is_not_followed(repository):
    (repository / "rules").write_text("*\n")
    (repository / ".gitignore").symlink_to("rules")
    assert walked(repository) == by_git(repository) != set()


def test_a_folder_that_is_named_is_checked_though_one_above_it_is_ignored(repository):
    (repository / ".gitignore").write_text("a/**\n")
    assert "a/b/gen/a.py" in walked(repository, "a/b/gen")
