import json

from gradlint.verify import Cause, Result
from gradlint.verify.output import as_json, summary

CAUSE = Cause("error", "it said \x1b[2J\nbye", "mend it", "lib.py", 7, "X .\n. X")
RESULT = Result("a.py", 3, "cpu", "passed", "wrong", [CAUSE], "full Jacobian", ["a note"])


def test_text_keeps_control_characters_off_the_terminal():
    assert str(RESULT).splitlines() == [
        "a.py:3:1: check passed, but the gradient is WRONG (cpu, full Jacobian)",
        r"  lib.py:7: error: it said \x1b[2J\nbye",
        "      X .",
        "      . X",
        "    help: mend it",
        "  note: a note",
    ]


def test_json():
    (fields,) = json.loads(as_json([RESULT]))
    assert list(fields)[:6] == ["path", "line", "device", "check", "gradient", "causes"]
    assert fields["causes"] == [
        {"kind": "error", "message": "it said \x1b[2J\nbye; mend it", "path": "lib.py", "line": 7}
    ]


def test_summary():
    assert summary([RESULT]).endswith("0 raised. Gradients: 0 correct, 1 wrong, 0 unknown.")
