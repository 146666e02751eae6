"""Scripts with known verdicts, causes and guilty lines."""

from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parent / "scripts").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_verdicts_causes_and_lines(script, mistakes_in):
    pytest.importorskip("numpy")
    mistakes = mistakes_in(script)
    assert not mistakes, "\n\n".join(mistakes)
