"""What the text of a program says, before anything is run: trees, bindings and imports."""

from gradlint.analysis.syntax.tree import (
    callee,
    children,
    decorator_name,
    dotted,
    function_name,
    method_name,
    positional_parameters,
    statements,
    targets,
    unpacked,
    variables,
    walk,
)

__all__ = [
    "callee",
    "children",
    "decorator_name",
    "dotted",
    "function_name",
    "method_name",
    "positional_parameters",
    "statements",
    "targets",
    "unpacked",
    "variables",
    "walk",
]
