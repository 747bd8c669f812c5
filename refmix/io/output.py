"""Write a file whole or not at all, and never over an input, and with its text kept as text."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from refmix.errors import InputError

_FORMULA_START = re.compile(r"\s*[=+@-]")


def check_destination(path: str | os.PathLike, inputs: Iterable[str | os.PathLike] = ()) -> Path:
    """Return `path`, or raise InputError if it is an input, a folder or in a missing folder."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if path.exists() and any(Path(given).exists() and path.samefile(given) for given in inputs):
        raise InputError(f"Cannot write {path}: it is one of the input files.")
    return path


@contextmanager
def atomic_path(
    path: str | os.PathLike, inputs: Iterable[str | os.PathLike] = ()
) -> Iterator[Path]:
    """Yield a temporary path of the same name, which replaces `path` if the block succeeds."""
    path = check_destination(path, inputs)
    with TemporaryDirectory(dir=path.parent, prefix=".refmix-") as folder:
        draft = Path(folder) / path.name
        yield draft
        draft.replace(path)


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before `text` if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA_START.match(text) else text
