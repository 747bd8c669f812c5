"""Bytes to text, and the character that separates a text table's cells."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

from refmix.errors import InputError

DELIMITERS = "\t;,|"
_DECIMAL_BETWEEN_BARS = re.compile(r"\|\s*-?\d+,\d+\s*(\||$)")


def decode(raw: bytes) -> str:
    """Return the text of a UTF-8, UTF-16 or Windows-1252 file, without its byte-order mark."""
    from charset_normalizer import from_bytes

    encodings = ["utf_8", "utf_16", "cp1252"]
    matches = from_bytes(raw, cp_isolation=encodings, threshold=10.0)
    # Valid UTF-8 is no accident, however odd a short table of numbers looks as prose.
    match = max(matches, key=lambda m: "utf_8" in m.could_be_from_charset, default=None)
    if match is None:
        raise InputError("The file is not text in UTF-8, UTF-16 or Windows-1252.")
    return str(match).removeprefix("\ufeff")


def find_delimiter(lines: Sequence[str]) -> str:
    """Return the tab, semicolon, comma or bar that cuts most `lines` into equally many cells.

    A comma wins only by a clear margin, because decimal commas also recur in every row.
    """
    lines = [line[:20_000] for line in lines if line.strip()]
    lines = lines[:30] + lines[30 :: max(1, len(lines) // 30)]

    def regular_lines(delimiter: str) -> float:
        cut = [line for line in lines if delimiter in line]
        if delimiter == ",":
            cut = [line for line in cut if not _DECIMAL_BETWEEN_BARS.search(line)]
        widths = Counter(
            len(next(csv.reader([line.strip("\r\n")], delimiter=delimiter))) for line in cut
        )
        del widths[1]
        # Rows that stop early still speak for the delimiter, at half weight.
        count = (widths.total() + max(widths.values(), default=0)) / 2
        return count / 2 if delimiter in ",|" else count

    best = max(DELIMITERS, key=regular_lines)
    return best if any(best in line for line in lines) else ","
