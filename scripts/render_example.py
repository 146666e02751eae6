"""Write docs/example.svg: what `gradlint examples/` prints on a terminal."""

import io
import os
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

ROOT = Path(__file__).resolve().parents[1]
PICTURE = ROOT / "docs" / "example.svg"
TARGET = "examples/"
THEME = TerminalTheme(
    background=(24, 26, 32),
    foreground=(220, 223, 228),
    normal=[
        *((24, 26, 32), (255, 110, 110), (140, 210, 130), (235, 200, 110)),
        *((110, 165, 255), (205, 140, 240), (100, 205, 215), (220, 223, 228)),
    ],
)
# rich's own template loads its font from the web.
TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg" xml:space="preserve">
<style>
.{unique_id}-matrix {{
    font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace;
    font-size: {char_height}px;
}}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""


def terminal_output() -> str:
    environment = {**os.environ, "FORCE_COLOR": "1", "NO_COLOR": ""}
    command = [sys.executable, "-m", "gradlint", "--no-cache", "--output-format=full", TARGET]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode != 1 or not done.stdout:
        sys.exit(f"error: expected findings, got exit status {done.returncode}:\n{done.stderr}")
    return done.stdout + done.stderr


def picture() -> str:
    screen = Text.assemble(("$ ", "green"), f"gradlint {TARGET}\n")
    screen += Text.from_ansi(terminal_output().rstrip())
    width = max(line.cell_len for line in screen.split()) + 1
    console = Console(record=True, width=width, file=io.StringIO(), legacy_windows=False)
    console.print(screen)
    return console.export_svg(title="", theme=THEME, code_format=TEMPLATE, unique_id="example")


if __name__ == "__main__":
    PICTURE.write_text(picture(), encoding="utf-8")
