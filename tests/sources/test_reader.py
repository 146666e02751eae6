import os

from gradlint.sources.files import Files
from gradlint.sources.reader import Reader
from gradlint.sources.store import Store, build_source


def test_readers_share_a_tree_until_the_file_changes(workspace):
    path = workspace.write("a.py", "x = 1\n")
    reader = Reader()
    first = reader.load(path)
    assert Reader().open(path) is first
    stamp = path.stat()
    workspace.write("a.py", "x = 2\n")
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert reader.load(path) is first
    assert Reader().load(path).text == "x = 2\n"


def test_what_cannot_be_parsed_is_none(workspace):
    broken = workspace.write("broken.py", b"\xef\xbb\xbfdef\r\n")
    os.mkfifo(workspace.root / "pipe.py")
    reader = Reader()
    for name in ("broken.py", "missing.py", "pipe.py", ".git"):
        assert reader.load(workspace.root / name) is None
    assert reader.text(broken) == "def\n"
    assert reader.text(workspace.root / "missing.py") is None


def test_an_overlay_hides_the_disk(workspace):
    saved, unsaved = workspace.write("a.py", "x = 1\n"), workspace.root / "b.py"
    reader = Reader(Files({saved: "x = 2\n", unsaved: "y = 3\n"}))
    assert (reader.load(saved).text, reader.text(unsaved)) == ("x = 2\n", "y = 3\n")
    assert reader.exists(unsaved) and not reader.is_dir(unsaved)


def test_the_store_drops_what_was_unused_for_longest():
    store = Store(capacity=25_000)
    for name in ("/a.py", "/b.py", "/c.py"):
        store.put(name, "digest", 1, build_source("#" * 1000, name, 2000))
        store.get("/a.py", "digest", 1)
    held = [name for name in ("/a.py", "/b.py", "/c.py") if store.get(name, "digest", 1)]
    assert held == ["/a.py", "/c.py"]


def test_one_check_loads_only_so_much(workspace, monkeypatch):
    monkeypatch.setattr("gradlint.sources.reader._MOST_IMPORTED_CHARACTERS", 10)
    paths = [workspace.write(f"{name}.py", "x = 1\n") for name in "abc"]
    reader = Reader()
    assert [reader.load(path) is not None for path in paths] == [True, True, False]
    assert Reader().load(paths[2]) is not None
