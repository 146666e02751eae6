"""Bytes to text, the way Python reads a module."""

import codecs
import re
import tokenize
from typing import NamedTuple

from gradlint.sources.errors import SourceError

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SAVE_AS_UTF8 = "save the file as UTF-8"


class Decoded(NamedTuple):
    """A file's characters, with its own line ends, and the codec that gives its bytes back."""

    characters: str
    encoding: str


def decode_python(data: bytes) -> Decoded:
    try:
        encoding, _ = tokenize.detect_encoding(iter(data.splitlines(keepends=True)).__next__)
    except SyntaxError as error:
        raise _undecodable(error.msg) from None
    return _decode(data, encoding)


def decode(data: bytes) -> Decoded:
    """JSON and TOML are UTF-8, with or without a byte order mark."""
    return _decode(data, "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8")


def _decode(data: bytes, encoding: str) -> Decoded:
    try:
        return Decoded(data.decode(encoding), encoding)
    except UnicodeDecodeError as error:
        before = unify_newlines(error.object[: error.start].decode("utf-8", "replace"))
        raise _undecodable(str(error), before) from None
    except (LookupError, ValueError) as error:  # a codec such as `hex`, which does not make text
        raise _undecodable(str(error)) from None


def _undecodable(reason: str, before: str = "") -> SourceError:
    """The advice is in the reason too, since flake8's format shows no remedy."""
    return SourceError.at(before, len(before), f"{reason}; {_SAVE_AS_UTF8}", _SAVE_AS_UTF8)


def unify_newlines(characters: str) -> str:
    return characters.replace("\r\n", "\n").replace("\r", "\n")


def reject_impossible_characters(text: str) -> None:
    if "\0" in text:
        raise _undecodable("NUL byte in the code", text[: text.index("\0")])
    if not text.isascii() and (found := _SURROGATE.search(text)):
        raise SourceError.at(text, found.start(), "lone surrogate in the code", _SAVE_AS_UTF8)
