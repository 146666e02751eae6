"""Fuzz the decoder, the limit scan, the noqa parser and the notebook magics.

Each input is made from its seed alone, so a failure can be repeated with --seed SEED --inputs 1.
"""

import argparse
import ast
import contextlib
import io
import itertools
import random
import sys
import time
import tokenize
import traceback
import warnings

from gradlint.sources import magics
from gradlint.sources.decoding import decode_python, unify_newlines
from gradlint.sources.errors import SourceError
from gradlint.sources.limits import check_nesting
from gradlint.sources.noqa import find_noqas, skips_file

PIECES = [
    *"()[]{}'\"#\\,;:.=+-*%!?@ \t\f\r\n\0",
    *("\n", "\n", "\r\n", "\\\n", "    ", '"""', "'''", 'f"', "rb'", "é", "😀", "\u2028", "\ufeff"),
    *("a", "x = ", "1.5e-3", "f(x)", ".b", " or ", "not ", "lambda a, b: ", "if a:", "elif b:"),
    *("# noqa", "# NOQA:", "# noqa: GRD101", ", E501", "GRD4", "# gradlint: skip-file"),
    *("%time ", "%%time", "%%bash", "!ls", "pip install x", "a?", "x = !ls"),
]
ENCODINGS = [
    *("utf-8", "utf-8", "utf-8", "utf-8-sig", "latin-1", "cp1252", "shift_jis", "utf-16", "utf-7"),
    *(
        "utf-16-le",
        "utf-32",
        "idna",
        "punycode",
        "unicode_escape",
        "hex",
        "rot13",
        "undefined",
        "x",
    ),
]
# Inputs are at most some hundred kilobytes, so this much CPU time means backtracking.
SLOW_SECONDS = 2.0


def make_input(rng: random.Random) -> bytes:
    pieces = rng.choices(PIECES, k=rng.choice([2, 5, 20, 200]))
    if rng.random() < 0.1:
        at = rng.randrange(len(pieces))
        pieces[at] = "".join(pieces[at : at + rng.randint(1, 3)]) * rng.choice([101, 501, 5000])
    encoding = rng.choice(ENCODINGS)
    text = rng.choice(["", "", f"# coding: {encoding}\n"]) + "".join(pieces)
    try:
        data = bytearray(text.encode(encoding if rng.random() < 0.5 else "utf-8", "replace"))
    except (LookupError, UnicodeError):
        data = bytearray(text.encode())
    for _ in range(rng.choice([0, 0, 0, 1, 5]) if data else 0):
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data)


def exercise(data: bytes) -> None:
    """Only SourceError may be raised, and the results must agree with Python's own reading."""
    try:
        text = unify_newlines(decode_python(data).characters)
    except SourceError:
        return
    skips_file(text)
    noqas = find_noqas(text)
    for noqa in noqas:
        assert text[noqa.start : noqa.end].lower().startswith("# noqa") and noqa.start in noqa.reach
    magics.is_python(text)
    neutral = magics.neutralise(text, is_cell=True)
    assert list(map(len, neutral.split("\n"))) == list(map(len, text.split("\n")))
    try:
        check_nesting(text)
    except SourceError as error:
        assert 1 <= error.line <= text.count("\n") + 1 and error.column >= 1
        return
    with contextlib.suppress(
        SyntaxError, ValueError, RecursionError, MemoryError, tokenize.TokenError
    ):
        ast.parse(text)
        assert neutral == text, "valid Python was taken for a magic"
        tokens = tokenize.generate_tokens(io.StringIO(text).readline)
        comments = [token.string for token in tokens if token.type == tokenize.COMMENT]
        for noqa in noqas:
            directive = text[noqa.start : noqa.end].partition("\n")[0]
            assert not noqa.in_comment or any(directive in comment for comment in comments)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--inputs", type=int, help="stop after this many")
    parser.add_argument("--seed", type=int, default=0, help="the first input's seed")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    deadline = time.monotonic() + arguments.seconds
    tried = failures = 0
    for seed in itertools.islice(itertools.count(arguments.seed), arguments.inputs):
        if time.monotonic() > deadline:
            break
        data, started = make_input(random.Random(seed)), time.process_time()
        tried += 1
        try:
            exercise(data)
            assert time.process_time() - started < SLOW_SECONDS, "too slow"
        except Exception:
            failures += 1
            print(f"seed {seed}: {data[:200]!r}\n{traceback.format_exc(limit=-1)}", flush=True)
    print(f"{tried} inputs, {failures} failures")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
