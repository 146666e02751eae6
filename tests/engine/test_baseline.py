import json
from pathlib import Path

import pytest

from ..samples import DROPOUT, DROPOUT_FIXED, FLOAT32_CHECK, notebook

VERSION_1 = (Path(__file__).parent / "data" / "baseline-v1.json").read_text()


@pytest.fixture
def known(workspace):
    workspace.write("src/net.py", DROPOUT)
    workspace.write("known.json", VERSION_1)
    workspace.configure('baseline = "known.json"')
    return workspace


def test_a_stored_version_1_file_opens(known):
    outcome = known.run()
    assert (outcome.status, outcome.err) == (0, "Checked 1 file: no findings, 1 in the baseline.\n")


def test_what_is_written_is_the_stored_format_and_ignores_the_old_baseline(known):
    assert known.run("--write-baseline", "new.json").status == 0
    assert (known.root / "new.json").read_text() == VERSION_1


@pytest.mark.parametrize(
    "edited",
    [
        f"import os\n\n\n{DROPOUT}".replace("\n", "\r\n"),
        DROPOUT.replace("(x, 0.5)", "(\n            x,  # why\n            0.5,\n        )"),
        DROPOUT.replace("Net", "Renamed"),
    ],
    ids=["moved", "reformatted", "renamed"],
)
def test_entries_survive_edits(known, edited):
    known.write("src/net.py", edited)
    assert known.run().status == 0


def test_entries_survive_another_folder_and_platform(known, monkeypatch):
    windows = VERSION_1.replace("src/", "src\\\\").replace("\n", "\r\n")
    known.write("known.json", b"\xef\xbb\xbf" + windows.encode())
    monkeypatch.chdir(known.root.rename(known.root.with_name("moved")) / "src")
    assert known.run().status == known.run("--isolated", "--baseline", "../known.json").status == 0
    assert known.run("--isolated").status == 1


def test_a_second_copy_is_the_new_one(known):
    known.write("src/net.py", DROPOUT.replace("Net", "Copy") + DROPOUT)
    known.write("src/other.py", DROPOUT)
    assert known.run().places == ["src/net.py:7:16: GRD402", "src/other.py:7:16: GRD402"]


def test_the_cache_follows_the_baseline(known):
    assert known.run().status == 0
    known.write("known.json", '{"version": 1, "findings": []}')
    assert known.run().status == 1


def test_known_findings_are_not_fixed(known):
    known.run("--fix", "--unsafe-fixes")
    assert (known.root / "src/net.py").read_text() == DROPOUT


def test_rewriting_keeps_files_that_were_not_checked_and_drops_deleted_ones(known):
    def recorded():
        return [e["path"] for e in json.loads((known.root / "known.json").read_text())["findings"]]

    known.write("z.py", FLOAT32_CHECK)
    known.write("a.ipynb", notebook(DROPOUT))
    known.run("--write-baseline", "known.json", "z.py", "a.ipynb")
    assert recorded() == ["a.ipynb", "src/net.py", "z.py"]
    assert known.run().status == 0
    (known.root / "z.py").unlink()
    known.run("--write-baseline", "known.json", "src")
    assert recorded() == ["a.ipynb", "src/net.py"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VERSION_1[:-9], "damaged baseline"),
        ("[]", "no format version"),
        (VERSION_1.replace('"code"', '"kode"'), "finding 1 needs"),
        (VERSION_1.replace('"version": 1', '"version": 2'), "version 2, newer than"),
    ],
)
def test_a_bad_baseline_is_an_error_and_is_not_overwritten(known, text, message):
    file = known.write("known.json", text)
    for outcome in (known.run(), known.run("--write-baseline", "known.json")):
        assert outcome.status == 2
        assert "known.json" in outcome.err and message in outcome.err
    assert file.read_text() == text


def test_a_missing_baseline_is_an_error(known):
    assert "no such baseline" in known.run("--baseline", "absent.json").err


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (".5", "0.5", 0),
        ("5E-1", "5e-1", 0),
        ("0.5", ".5", 0),
        ("5.E-1 if .1 else 1E+0", "5.0e-1 if 0.1 else 1e0", 0),
        ("0XA / 0xff", "0xA / 0xFF", 0),
        (f"max({'.5, ' * 80})", f"max(\n{'0.5, ' * 80})", 0),
        (".5", "0.25", 1),
        ("5e-1", "5e-2", 1),
    ],
)
def test_entries_survive_a_respelled_number_but_not_another_value(known, before, after, status):
    known.write("src/net.py", DROPOUT.replace("0.5", before))
    known.run("--write-baseline", "known.json")
    known.write("src/net.py", DROPOUT.replace("0.5", after))
    assert known.run().status == status


def test_a_stored_version_1_entry_survives_a_respelled_number(known):
    known.write("src/net.py", DROPOUT.replace("0.5", ".5"))
    assert known.run().status == 0


def test_no_baseline_reports_and_fixes_what_the_baseline_holds(known):
    assert known.run().status == 0
    assert known.run("--no-baseline").places == ["src/net.py:7:16: GRD402"]
    assert known.run("--no-baseline", "--baseline", "known.json").status == 2
    known.write("known.json", "damaged")
    assert known.run("--no-baseline", "--fix", "--unsafe-fixes").status == 0
    assert (known.root / "src/net.py").read_text() == DROPOUT_FIXED
