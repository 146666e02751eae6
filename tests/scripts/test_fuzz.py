import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "fuzz.py"


def test_a_short_seeded_run_finds_nothing():
    done = subprocess.run([sys.executable, SCRIPT, "--inputs=1500"], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("1500 inputs, 0 failures\n", 0)
