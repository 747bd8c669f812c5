"""Reword the library's messages for a terminal."""

import re
from collections.abc import Collection

_KEYWORD = re.compile(r"(?<![\w(])([a-z_]+)=(\[[^][]*\]|'[^']*'|\.\.\.|[\d.]*\d|(?=[\s.,]|$))")
_COLUMNS = re.compile(r"columns=\{'(\w+)': \.\.\.\}")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def with_flags(message: str, options: Collection[str]) -> str:
    """Turn advice such as ``covariates=['age']`` into ``--covariates 'age'``."""

    def flag(found: re.Match) -> str:
        if found[1] not in options:
            return found[0]
        value = found[2].strip("[]").replace("', '", "' '")
        return f"--{found[1].replace('_', '-')} {value}".rstrip()

    return _KEYWORD.sub(flag, _COLUMNS.sub(r"--\1-column NAME", message))


def printable(text: str) -> str:
    """Replace the characters with which a name in a file could drive the terminal."""
    return _CONTROL.sub("?", text)


def one_line(message: str) -> str:
    """Return `message` on one line."""
    return printable(" ".join(message.split()))
