"""Find the table in delimited text and parse it with Arrow."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from refmix.errors import InputError, listing
from refmix.io.expression_columns import MISSING, holds_numbers, is_label_name, is_number
from refmix.io.text import decode, find_delimiter

if TYPE_CHECKING:
    import pyarrow as pa

_HEAD_ROWS = 60
_GEO_BEGIN = re.compile(r'"?!(series_matrix|platform)_table_begin')
_GEO_END = re.compile(r'"?!(series_matrix|platform)_table_end')
_METADATA = ("!", "^", "#", '"!', '"#')
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


@dataclass(frozen=True)
class _Layout:
    """Where the rows start, how they are cut, and what the text above them says."""

    offset: int
    delimiter: str
    names: list[str]
    rows: list[list[str]]
    geo: dict[str, str]


def read_delimited(open_stream: Callable[[], Any], *, as_text: bool = False) -> pd.DataFrame:
    """Return the table in a stream; ``attrs`` holds its GEO fields and any skipped lines.

    With `as_text`, every column is text and the first row may be data as well as a header.
    """
    open_stream = _ascii_compatible(open_stream)
    layout = _find_layout(open_stream)
    columns = list(zip(*layout.rows, strict=True)) or [()] * len(layout.names)
    numeric = [
        i
        for i, name in enumerate(layout.names)
        if i and not as_text and holds_numbers(name, columns[i])
    ]
    _refuse_headerless(layout.names, numeric)
    point = _decimal_point([cell for i in numeric for cell in columns[i]], layout.delimiter)
    skipped: list[str] = []
    try:
        table = _parse(open_stream, layout, numeric, point, skipped)
    except _OddCellError:
        skipped.clear()
        table = _parse(open_stream, layout, [], point, skipped)
    frame = pd.DataFrame(
        {i: _to_pandas(column) for i, column in enumerate(table.columns)}, copy=False
    )
    closed = any(map(_GEO_END.match, skipped)) or any(map(_GEO_END.match, frame[0].tail(20)))
    if layout.geo and not closed:
        raise InputError("The GEO table has no end mark, so the file is cut short.")
    comments = frame[0].str.startswith(("!", "#"))
    if comments.any():
        skipped.extend(frame[0][comments])
        frame = frame[~comments].copy()
    for i in numeric:
        if frame[i].dtype.kind != "f":
            frame[i] = _clean_numbers(frame[i], point)
    frame.columns = pd.Index(layout.names, dtype=object)
    frame.attrs = {
        "geo": layout.geo,
        "skipped": [line for line in skipped if not _GEO_END.match(line)],
    }
    return frame


class _OddCellError(Exception):
    """A cell of a numeric column is not a plain number."""


def _ascii_compatible(open_stream: Callable[[], Any]) -> Callable[[], Any]:
    """Return `open_stream`, or a stand-in for UTF-16, which Arrow cannot cut into cells."""
    import pyarrow as pa

    with open_stream() as stream:
        start = stream.read(1024)
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x89HDF")):
            raise InputError(
                "This is a workbook, archive or HDF5 file. Save it as CSV, TSV or Parquet, "
                "or pass the AnnData object."
            )
        if b"\0" not in start:
            return open_stream
        recoded = decode(start + stream.read()).encode()
    return lambda: pa.BufferReader(recoded)


def _read_head(open_stream: Callable[[], Any]) -> list[bytes]:
    """Return whole lines from the start, up to some rows past any metadata."""
    head = b""
    with open_stream() as stream:
        while chunk := stream.read(max(len(head), 1 << 18)):
            head += chunk
            lines = head.splitlines(keepends=True)[:-1]
            if sum(line.strip(b'\r\n\t ,;"')[:1] not in b"!^#" for line in lines) > _HEAD_ROWS:
                return lines
    return head.splitlines(keepends=True)


def _find_layout(open_stream: Callable[[], Any]) -> _Layout:
    raw = _read_head(open_stream)
    lines = re.split(r"\r\n|\r|\n", decode(b"".join(raw)))[: len(raw)]
    begin = next((i + 1 for i, line in enumerate(lines) if _GEO_BEGIN.match(line)), 0)
    geo = _geo_fields(lines[:begin])
    filled = [i for i in range(begin, len(lines)) if lines[i].strip('\t ,;"')]
    plain = [i for i in filled if not lines[i].startswith(_METADATA)][:_HEAD_ROWS]
    if geo and len(plain) < 2:
        raise InputError(
            "The GEO table is empty. Sequencing series keep their values in a supplementary "
            "file; download that instead."
        )
    if not plain:
        raise InputError("The file holds no table.")
    delimiter = find_delimiter([lines[i] for i in plain])
    if all(delimiter not in lines[i] and len(lines[i].split()) > 2 for i in plain[-5:]):
        delimiter = " "
    cells = {
        i: [cell.strip() for cell in next(csv.reader([lines[i]], delimiter=delimiter))]
        for i in filled
        if i <= plain[-1]
    }
    width = Counter(len(cells[i]) for i in reversed(plain)).most_common(1)[0][0]
    used = max(sum(map(bool, cells[i][:width])) for i in plain)
    header = next(
        i
        for i, row in cells.items()
        if len(row) >= width - 1
        and sum(map(bool, row)) >= max(min(used, 2), used // 2)
        and (i in plain or is_label_name(row[0]))
    )
    names = cells[header]
    if len(names) == width - 1:
        # R leaves out the heading of its row names; others end each row with a delimiter.
        trailing = not any(cells[i][-1] for i in plain if i > header)
        names = [*names, ""] if trailing else ["", *names]
    if any(names[width:]):
        raise InputError(f"The header has {len(names)} cells, but the rows have {width}.")
    rows = [cells[i] for i in plain if i > header and len(cells[i]) == width]
    return _Layout(sum(map(len, raw[: header + 1])), delimiter, names[:width], rows, geo)


def _geo_fields(lines: list[str]) -> dict[str, str]:
    """Return the first value of each ``!field`` line."""
    fields = (re.match(r'"?!(\w+)["\s,;=]*([^"\t]*)', line) for line in lines)
    return {field[1]: field[2] for field in fields if field}


def _refuse_headerless(names: list[str], numeric: list[int]) -> None:
    """Stop if the supposed header is a row of values; distinct whole numbers may name samples."""
    cells = [names[i] for i in numeric if names[i]]
    if not cells or not names[0] or is_label_name(names[0]) or not all(map(is_number, cells)):
        return
    if len(set(cells)) < len(cells) or not all(map(str.isdigit, cells)):
        raise InputError(
            f"The first row ({listing(names, 4)}) holds values. Add a header that names the "
            "columns, starting with 'symbol' or 'probe'."
        )


def _decimal_point(cells: list[str], delimiter: str) -> str:
    cells = [cell for cell in cells if is_number(cell)]
    commas = [cell for cell in cells if "," in cell]
    if not commas:
        return "," if delimiter == ";" and not any("." in cell for cell in cells) else "."
    if not all(map(_THOUSANDS.fullmatch, commas)):
        return ","
    if any("." in cell or cell.count(",") > 1 for cell in commas) or delimiter == ",":
        return "."
    if delimiter == ";" or len(commas) == len(cells):
        return ","
    raise InputError(
        f"The comma in {commas[0]!r} may mark decimals or thousands. Save the file with "
        "decimal points and no thousands separator."
    )


def _parse(
    open_stream: Callable[[], Any],
    layout: _Layout,
    numeric: list[int],
    point: str,
    skipped: list[str],
) -> pa.Table:
    """Parse the rows, adding comments and footers to `skipped`."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    types = {str(i): pa.binary() for i in range(len(layout.names))}
    types.update({str(i): pa.float64() for i in numeric})
    if not layout.rows:
        return pa.schema(types).empty_table()
    broken = []

    def odd_row(row: Any) -> str:
        text = row.text.strip(f'{layout.delimiter} "\x1a')
        if layout.delimiter in text and not text.startswith(_METADATA):
            broken.append(
                f"The row starting {text[:30]!r} has {row.actual_columns} cells, "
                f"but the others have {row.expected_columns}."
            )
            return "error"
        if text.strip():
            skipped.append(text)
        return "skip"

    with open_stream() as stream:
        stream.read(layout.offset)
        try:
            return arrow_csv.read_csv(
                stream,
                # Each block costs a little per column, so wide tables need long blocks.
                arrow_csv.ReadOptions(
                    column_names=list(types), block_size=min(max(len(types), 128) << 13, 1 << 27)
                ),
                arrow_csv.ParseOptions(delimiter=layout.delimiter, invalid_row_handler=odd_row),
                arrow_csv.ConvertOptions(
                    column_types=types, null_values=sorted(MISSING), decimal_point=point
                ),
            )
        except pa.ArrowInvalid as error:
            if numeric and not broken:
                raise _OddCellError from error
            raise InputError(broken[0] if broken else str(error).splitlines()[0]) from error


def _to_pandas(column: pa.ChunkedArray) -> pd.Series:
    import pyarrow as pa

    if pa.types.is_floating(column.type):
        return pd.Series(column.to_numpy(), copy=False)
    try:
        return pd.Series(column.cast(pa.string()).to_numpy(), dtype=object)
    except pa.ArrowInvalid:
        return pd.Series(decode(b"\x1e".join(column.to_pylist())).split("\x1e"), dtype=object)


def _clean_numbers(cells: pd.Series, point: str) -> pd.Series:
    """Respell numbers as Python reads them; other text stays, to be named in an error."""
    text = cells.astype("string[pyarrow]").str.strip().str.replace("\u2212", "-")
    mark = "." if point == "," else ","
    grouped = rf"-?[1-9]\d{{0,2}}([{mark} \xa0']\d{{3}})+([{point}]\d+)?"
    ungrouped = text.str.replace(f"[{mark} \xa0']", "", regex=True)
    text = text.mask(text.str.fullmatch(grouped), ungrouped)
    return text.str.replace(point, ".")
