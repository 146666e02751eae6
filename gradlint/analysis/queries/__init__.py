"""Questions that rules ask of the facts."""

from typing import TYPE_CHECKING

from gradlint.lazy_imports import lazy_submodules

if not TYPE_CHECKING:  # or a misspelt import would pass
    __getattr__ = lazy_submodules(__name__)
