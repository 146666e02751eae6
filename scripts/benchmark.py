"""Time gradlint beside flake8, TorchFix and ruff on pinned packages, and print the ratios.

Run it on a quiet Linux or macOS machine, with the Python that has gradlint and pygls installed.
It exits with 1 if a target is missed.
"""

import argparse
import asyncio
import compileall
import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from lsprotocol import types
from pinned import DEFAULT_WORK, PINS, fail, package, say, tool, work_folder
from pygls.lsp.client import LanguageClient

import gradlint

TOOLS = {"flake8": "7.5.0", "ruff": "0.17.8", "torchfix": "0.7.0"}
GRADLINT = [sys.executable, "-m", "gradlint"]
ONE_FILE = "timm/models/resnet.py"
EDITED_LINES = 1000
SHORT_REPEATS = 3  # runs of under a second are noisier, so each round has several
# Each edit adds a fault, so the wait ends only when that very text has been analysed.
# A gradcheck has the file analysed a second time, in depth.
EDITS = {
    "gradlint server, edited file": (
        "GRD101",
        "\ntorch.autograd.gradcheck(torch.sin, (torch.randn({}, requires_grad=True),))\n",
    ),
    "gradlint server, plain edit": ("GRD305", "\ntorch.tensor([{}], requires_grad=True)\n"),
}


class Run(NamedTuple):
    seconds: float
    megabytes: float = 0


class Command(NamedTuple):
    label: str
    arguments: list[str | Path]
    folder: Path
    repeats: int = 1
    cache: Path | None = None  # without one, gradlint fills an empty cache, as on a first run
    edits: Path | None = None  # a file that gets a new line before each run

    def run(self) -> Run:
        if self.edits:
            with self.edits.open("a", encoding="utf-8") as file:
                file.write("edited = True\n")
        with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile() as errors:
            environment = {**os.environ, "GRADLINT_CACHE_DIR": str(self.cache or empty)}
            start = time.perf_counter()
            process = subprocess.Popen(
                self.arguments,
                cwd=self.folder,
                env=environment,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )
            # The peak is that of the largest process, workers included.
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            errors.seek(0)
            said = errors.read().decode(errors="replace")
        # A tool that crashes is fast, and Python's crashes exit with 1, as findings do.
        if process.returncode not in (0, 1) or (process.returncode and "Traceback (most" in said):
            fail(f"{self.label} failed with status {process.returncode}:\n{said[-2000:]}")
        return Run(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


async def time_edits(file: Path, code: str, fault: str, count: int) -> list[Run]:
    """From sending an edit to receiving its diagnostics, with the debounce."""
    client = LanguageClient("benchmark", "1")
    published: asyncio.Queue[types.PublishDiagnosticsParams] = asyncio.Queue()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda got: published.put_nowait(got))
    await client.start_io(*GRADLINT, "server")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
    client.initialized(types.InitializedParams())
    uri, text = file.as_uri(), file.read_text("utf-8")
    item = types.TextDocumentItem(uri, "python", 0, text)
    client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    await asyncio.wait_for(published.get(), 120)
    runs = []
    for version in range(1, count + 1):
        document = types.VersionedTextDocumentIdentifier(version, uri)
        change = types.TextDocumentContentChangeWholeDocument(text + fault.format(version + 1))
        start = time.perf_counter()
        client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        answer = await asyncio.wait_for(published.get(), 120)
        runs.append(Run(time.perf_counter() - start))
        if answer.version != version or code not in (d.code for d in answer.diagnostics):
            raise RuntimeError(f"the server did not report the fault of edit {version}")
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    return runs


def line_counts(folder: Path) -> dict[Path, int]:
    return {file: file.read_bytes().count(b"\n") for file in sorted(folder.rglob("*.py"))}


def commands(
    timm: Path, large: Path | None, edited: Path, tools: dict[str, Path], scratch: Path
) -> list[Command]:
    flake8 = [tools["flake8"], "--isolated"]
    ruff = [tools["ruff"], "check", "--isolated", "--no-cache"]
    cache, copy = scratch / "cache", Path(shutil.copytree(timm, scratch / "copy"))
    after_edit = Command("", [*GRADLINT, "timm"], copy, SHORT_REPEATS, cache)
    listed = [
        Command("gradlint, timm, cold", [*GRADLINT, "timm"], timm),
        Command("flake8, timm", [*flake8, "timm"], timm),
        Command("gradlint, timm, warm", [*GRADLINT, "timm"], timm, SHORT_REPEATS, cache),
        after_edit._replace(label="gradlint, timm, edited", edits=copy / edited.relative_to(timm)),
        after_edit._replace(label="gradlint, timm, import edited", edits=copy / ONE_FILE),
        Command("ruff, timm", [*ruff, "timm"], timm, SHORT_REPEATS),
        Command("gradlint, one file", [*GRADLINT, ONE_FILE], timm, SHORT_REPEATS),
        Command("flake8, one file", [*flake8, ONE_FILE], timm, SHORT_REPEATS),
        Command("flake8, edited file", [*flake8, edited], timm, SHORT_REPEATS),
    ]
    if large:
        listed.append(Command("gradlint, transformers, cold", [*GRADLINT, "transformers"], large))
    return listed


def measure(
    listed: list[Command], once: list[Command], edited: Path, rounds: int
) -> dict[str, list[Run]]:
    """Tools take turns, so that a busy spell slows them all."""
    for command in listed:
        if command.repeats > 1:
            command.run()  # fills the warm run's cache, and the system's
    runs = defaultdict(list)
    for number in range(rounds):
        say(f"Round {number + 1} of {rounds}")
        for repeat in range(SHORT_REPEATS):
            for command in listed[:: -1 if number % 2 else 1]:
                if repeat < command.repeats:
                    runs[command.label].append(command.run())
        for label, (code, fault) in EDITS.items():
            runs[label] += asyncio.run(time_edits(edited, code, fault, SHORT_REPEATS))
        if number == (rounds - 1) // 2:
            for command in once:
                runs[command.label].append(command.run())
    return dict(runs)


class Figure(NamedTuple):
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def is_missed(self) -> bool:
        return not (self.at_least or 0) <= self.value <= (self.at_most or float("inf"))

    @property
    def row(self) -> str:
        bound = self.at_least or self.at_most
        target = f"at {'least' if self.at_least else 'most'} {bound:g}" if bound else "none"
        verdict = ("no" if self.is_missed else "yes") if bound else ""
        return f"| {self.name} | {self.value:.2f} | {target} | {verdict} |"


def figures(runs: dict[str, list[Run]], size_ratio: float) -> list[Figure]:
    """`size_ratio` is the lines of transformers over those of timm."""
    median = {label: statistics.median(r.seconds for r in each) for label, each in runs.items()}
    cold = median["gradlint, timm, cold"]

    def speed(name: str, ours: str, at_least: float | None = None, theirs: str = "timm") -> Figure:
        ratio = median[f"flake8, {theirs}"] / median[ours]
        return Figure(f"{name}: times as fast as flake8", ratio, at_least)

    found = [
        speed("timm, cold", "gradlint, timm, cold", 1.5),
        speed("timm, warm", "gradlint, timm, warm", 60),
        speed("timm, one model file edited", "gradlint, timm, edited", 25),
        speed("timm, a much-imported file edited", "gradlint, timm, import edited"),
        speed("One file, cold", "gradlint, one file", 1, "one file"),
        speed("Server, a gradcheck added", "gradlint server, edited file", 3, "edited file"),
        speed("Server, a plain edit", "gradlint server, plain edit", 3, "edited file"),
        Figure("timm, cold: time over ruff's", cold / median["ruff, timm"]),
    ]
    if torchfix := median.get("TorchFix, timm"):
        found.insert(1, Figure("timm, cold: times as fast as TorchFix", torchfix / cold, 15))
    if large := median.get("gradlint, transformers, cold"):
        peak = max(run.megabytes for run in runs["gradlint, transformers, cold"])
        found += [
            Figure("transformers: time a line over timm's", large / cold / size_ratio, at_most=1.5),
            Figure("transformers: largest process, GB", peak / 1000, at_most=1),
        ]
    return found


def print_tables(found: list[Figure], runs: dict[str, list[Run]]) -> None:
    print("| Figure | Measured | Target | Met |\n|---|--:|---|---|")
    print(*(figure.row for figure in found), sep="\n")
    print("\n| Run | Median, s | Range, s | Runs |\n|---|--:|--:|--:|")
    for label, each in runs.items():
        times = [run.seconds for run in each]
        spread = f"{min(times):.3f} to {max(times):.3f}"
        print(f"| {label} | {statistics.median(times):.3f} | {spread} | {len(times)} |")


def hardware() -> str:
    described = Path("/proc/cpuinfo")
    model = described.exists() and re.search(r"model name\s*: (.+)", described.read_text())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (
        f"{model[1] if model else platform.processor() or 'Unknown processor'}, {cores} cores, "
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--work", type=Path, default=DEFAULT_WORK, help="for downloads and tools (%(default)s)")
    add("--packages", type=Path, help="a folder that already holds the packages, as NAME-VERSION")
    add("--rounds", type=int, default=5, help="turns that each tool takes (%(default)s)")
    add("--skip-torchfix", action="store_true", help="it takes minutes, though it runs only once")
    add("--skip-transformers", action="store_true", help="leave out the large package")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main() -> int:
    options = parse_options()
    work, load = work_folder(options.work), os.getloadavg()[0]
    timm = package("timm", work, options.packages)
    large = None if options.skip_transformers else package("transformers", work, options.packages)
    wanted = [name for name in TOOLS if not (name == "torchfix" and options.skip_torchfix)]
    tools = {name: tool(name, TOOLS[name], work) for name in wanted}
    # pip has compiled the other tools, but leaves an editable install as it is.
    compileall.compile_dir(gradlint.__path__[0], quiet=1)
    lines, models = line_counts(timm / "timm"), line_counts(timm / "timm" / "models")
    edited = min((file for file in models if models[file] >= EDITED_LINES), key=models.__getitem__)
    torchfix = tools.get("torchfix")
    once = [Command("TorchFix, timm", [torchfix, "timm"], timm)] if torchfix else []
    with tempfile.TemporaryDirectory() as scratch:
        listed = commands(timm, large, edited, tools, Path(scratch))
        runs = measure(listed, once, edited, options.rounds)

    sizes = {"timm": sum(lines.values())}
    if large:
        sizes["transformers"] = sum(line_counts(large / "transformers").values())
    found = figures(runs, sizes.get("transformers", 0) / sizes["timm"])
    print_tables(found, runs)
    print(f"\n{hardware()}; load {load:.1f} at the start.")
    print(", ".join(f"{name} {TOOLS[name]}" for name in tools), end="; ")
    print(", ".join(f"{name} {PINS[name]} ({size:,} lines)" for name, size in sizes.items()) + ".")
    print(f"One file: {ONE_FILE} ({lines[timm / ONE_FILE]:,} lines).", end=" ")
    print(f"Edited file: {edited.relative_to(timm)} ({lines[edited]:,} lines).")
    return int(any(figure.is_missed for figure in found))


if __name__ == "__main__":
    sys.exit(main())
