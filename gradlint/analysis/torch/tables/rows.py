"""Reads `ops.tsv`, which `scripts/generate_op_table.py` measures from torch."""

from __future__ import annotations

import os
from typing import NamedTuple

from gradlint.analysis.torch.tables.words import words

PATH = os.path.join(os.path.dirname(__file__), "ops.tsv")
NOTHING = "-"

# Dtype rules. Any other is the name of the result's dtype, or "" where samples differ.
SAME = "same"  # that of the first operand
PROMOTED = "promoted"
SHARED = "shared"  # that of the operands if they agree
FOLLOWING = (SAME, PROMOTED, SHARED)
DEFAULT, REAL, RAISES = "default", "real", "raises"

ALWAYS, SOMETIMES = "always", "sometimes"
# A view that may be the very same object.
ITSELF = "itself"
# A range: the result's numbers are some of the first operand's.
PICKED = "picked"


class Op(NamedTuple):
    """One op in all its spellings. A method's receiver is its first parameter."""

    name: str
    # Of "function", "method", "attribute" and "in_place"; "array" if NumPy's arrays have it too.
    forms: tuple[str, ...]
    # Those that can be given by position.
    parameters: tuple[str, ...]
    # The parameters that take float tensors, unlike indexes and masks.
    operands: tuple[str, ...]
    # "one" tensor, "several", "either", or "" for something else.
    results: str
    # The dtype rule for float32 and float64, for half precision, and for the other categories.
    floats: str
    halves: str
    integers: str
    bools: str
    complexes: str
    # Given a dimensioned float32 tensor among float64 ones, these raise always, and these may.
    equal_dtypes: tuple[str, ...]
    often_equal_dtypes: tuple[str, ...]
    # Given a dimensioned CPU tensor among tensors on a GPU, these raise.
    same_device: tuple[str, ...]
    # "same", "broadcast", "scalar", "reduce", "loss", "rank", or "" for a rule of its own.
    shape: str
    # Whether the result shares the first operand's memory: ALWAYS, SOMETIMES, ITSELF or "".
    view: str
    # Whether it draws random numbers: ALWAYS, SOMETIMES (as its arguments say) or "".
    draws: str
    differentiable: bool
    # With every operand requiring grad: empty unless a second backward always raises. Then those
    # of the parameters and the "result" that must not change before it, or else "internal".
    saves: tuple[str, ...]
    # For real operands: a range of `trace.data`, PICKED or "".
    range: str

    @property
    def random(self) -> bool:
        return bool(self.draws)

    @property
    def has_in_place_form(self) -> bool:
        return "in_place" in self.forms


_LISTS = words("forms parameters operands equal_dtypes often_equal_dtypes same_device saves")


def as_line(op: Op) -> str:
    cells = (
        " ".join(cell) if isinstance(cell, tuple) else "yes" if cell is True else cell
        for cell in op
    )
    return "\t".join(cell or NOTHING for cell in cells)


def load() -> dict[str, Op]:
    with open(PATH, encoding="utf-8") as file:
        header, *lines = (line.split("\t") for line in file.read().splitlines() if line[0] != "#")
    columns: list[list[object]] = []
    found = dict(zip(header, zip(*lines, strict=True), strict=True))
    for name in Op._fields:
        # The script that fills in a new column has to import this package first.
        cells = found.get(name) or (NOTHING,) * len(lines)
        # Most cells repeat, and this runs at every start.
        meanings = {cell: _meaning(name, cell) for cell in set(cells)}
        columns.append([meanings[cell] for cell in cells])
    return {op.name: op for op in map(Op._make, zip(*columns, strict=True))}


def _meaning(column: str, cell: str) -> object:
    text = "" if cell == NOTHING else cell
    if column in _LISTS:
        return tuple(text.split())
    return bool(text) if column == "differentiable" else text
