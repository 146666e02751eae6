"""Bytes to text, the way Python reads a module."""

import codecs
import re
from typing import NamedTuple

from gradlint.sources.errors import SourceError

_COOKIE = re.compile(
    rb"(?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n?|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)"
)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SAVE_AS_UTF8 = "save the file as UTF-8"


class Decoded(NamedTuple):
    """A file's characters, with its own line ends, and the codec that gives its bytes back."""

    characters: str
    encoding: str


def decode_python(data: bytes) -> Decoded:
    """Honour a byte order mark, else a coding cookie, else take UTF-8."""
    cookie = _COOKIE.match(data)
    return decode(data, _codec(cookie[1].decode("ascii")) if cookie else "utf-8")


def decode(data: bytes, encoding: str = "utf-8") -> Decoded:
    if wide := _wide_encoding(data):
        raise SourceError(f"the file is encoded as {wide}", _SAVE_AS_UTF8)
    if data.startswith(codecs.BOM_UTF8):
        encoding = "utf-8-sig"
    try:
        return Decoded(data.decode(encoding), encoding)
    except UnicodeDecodeError as error:
        before = unify_newlines(error.object[: error.start].decode("utf-8", "replace"))
        name = "UTF-8" if encoding.startswith("utf-8") else encoding
        reason = f"cannot decode byte 0x{error.object[error.start]:02x} as {name}"
        raise SourceError.at(before, len(before), reason, _SAVE_AS_UTF8) from None
    except (LookupError, ValueError):  # a codec such as `hex`, which does not make text
        raise SourceError(f"cannot decode the file as {encoding}", _SAVE_AS_UTF8) from None


def unify_newlines(characters: str) -> str:
    return characters.replace("\r\n", "\n").replace("\r", "\n")


def reject_impossible_characters(text: str) -> None:
    if "\0" in text:
        raise SourceError.at(text, text.index("\0"), "NUL byte in the code", "remove the NUL byte")
    if not text.isascii() and (found := _SURROGATE.search(text)):
        raise SourceError.at(text, found.start(), "lone surrogate in the code", _SAVE_AS_UTF8)


def _codec(cookie: str) -> str:
    # Python also takes Emacs's spellings, such as `utf-8-unix`.
    known = re.match(
        r"(utf-8|latin-1|iso-8859-1|iso-latin-1)(-|$)", cookie.lower().replace("_", "-")
    )
    try:
        return codecs.lookup(known[1].replace("iso-latin", "latin") if known else cookie).name
    except LookupError:
        reason = f"unknown encoding `{cookie}` in the coding comment"
        raise SourceError(reason, "correct the comment, or remove it and use UTF-8") from None


def _wide_encoding(data: bytes) -> str | None:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "UTF-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "UTF-16"
    # Without a mark, ASCII text in UTF-16 has a NUL in every other byte.
    return "UTF-16" if re.match(rb"(?:[^\0]\0){3}|(?:\0[^\0]){3}", data) else None
