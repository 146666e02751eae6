"""Getting a process of our own ready to check files."""

import gc
import importlib
import sys


def take_over_process() -> None:
    """Import the analysis, with libcst and the collector set as other code would not expect."""
    gc.disable()  # each check collects what it should
    if "libcst" not in sys.modules:
        from gradlint.sources.light_nodes import import_libcst

        import_libcst()
    from gradlint.sources.libcst_internals import quick_nodes_for_good

    quick_nodes_for_good()
    importlib.import_module("gradlint.engine.check")
    gc.freeze()
