"""Read plate exports and typed tables into one table of wells."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from refmix.errors import InputError, RefmixWarning, listing, naming
from refmix.io import joining
from refmix.io.block import Block, Notes, Request
from refmix.io.finder import find_tables
from refmix.io.grid import read_bytes
from refmix.io.names import name_key, names_negative_control
from refmix.io.side_tables import Source, read_efficiencies, read_plate_map, read_sample_sheet
from refmix.scales import check_scale

__all__ = ["read_efficiencies", "read_qpcr"]

_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?-(mar|sep|oct|dec)", re.IGNORECASE)


def read_qpcr(
    paths: str | os.PathLike | Iterable[str | os.PathLike],
    samples: Source | None = None,
    plate_map: Source | None = None,
    scale: str = "cq",
    *,
    genes: Iterable[str] | None = None,
    covariates: Iterable[str] = (),
    controls: Iterable[str] | None = None,
    genes_in: str | None = None,
    gene_from: str | None = None,
    sheet: str | Iterable[str] | None = None,
    columns: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Read instrument exports, RDML files and typed tables into one table with a row per well.

    Parameters
    ----------
    paths
        One file or several: text, .xls, .xlsx or RDML. They join by sample name.
    samples
        A sample sheet, as a file or DataFrame, with a ``sample`` column.
    plate_map
        Names for wells: a table of ``well`` with ``gene`` or ``sample`` (and ``plate`` or ``dye``
        where needed), or a drawing of the plate.
    scale
        ``"cq"``, ``"quantity"``, ``"log2"`` or ``"ln"``. The column of values has this name.
    genes
        The genes of a wide table; its other columns are then covariates. By default the numeric
        columns are genes, and one that may be a covariate raises an error.
    covariates
        Columns that are not genes and are to be carried along. Names that a file lacks are ignored.
    controls
        The samples that are negative controls, besides the wells that a file marks. By default,
        those with names such as NTC, no RT or H2O.
    genes_in
        ``"rows"`` or ``"columns"``, for a wide table that does not show which.
    gene_from
        ``"file"``, ``"sheet"`` or ``"dye"``: whose name the gene takes in a table that names none.
    sheet
        The worksheets to read. By default, all that hold measurements.
    columns
        Headings that the reader does not know, as in ``{"sample": "Mouse", "value": "Zyklus"}``.
        The keys are sample, gene, value, well and plate.

    Returns
    -------
    pandas.DataFrame
        ``sample``, ``gene``, the values and ``status`` (ok, nondetect, omitted, failed, control or
        standard); ``well``, ``plate``, ``control`` (negative or positive) and
        ``standard_quantity`` where known; then the covariates. ``attrs["notes"]`` says what was
        resolved or skipped, and ``attrs["warnings"]`` which of that needs attention.
        ``attrs["scale_stated"]`` is True if every table says itself that its values are Cq.

    Raises
    ------
    InputError
        If a file cannot be read, or can be read in more than one way.
    """
    request = _request(scale, genes, covariates, genes_in, columns or {})
    if gene_from not in (None, "file", "sheet", "dye"):
        raise InputError(f"gene_from must be 'file', 'sheet' or 'dye', not {gene_from!r}.")
    notes = Notes()
    sample_sheet = mapping = None
    if samples is not None:
        own = Notes()
        sample_sheet = read_sample_sheet(samples, request, own)
        notes.extend(own, "Sample sheet")
        request = replace(request, known_samples=frozenset(map(name_key, sample_sheet.index)))
    if plate_map is not None:
        mapping = joining.PlateMap(read_plate_map(plate_map, notes))

    files = _plate_names(paths)
    blocks = []
    first_seen: dict[tuple, Path] = {}
    for path, plate in files.items():
        own = Notes()
        with naming(path):
            found = find_tables(read_bytes(path), request, _names(sheet or ()), own)
            _label_plates(found, plate, several_files=len(files) > 1)
            for block in found:
                if mapping:
                    mapping.apply(block, own)
                _complete_names(block, path, gene_from, own)
        for block in found:
            # A copy of a plate would pass for perfect technical replicates.
            content = (
                block.values.tobytes(),
                *(hash(tuple(block.labels[f])) for f in ("sample", "gene")),
            )
            first = first_seen.setdefault(content, path)
            if first != path and len(np.unique(block.values)) > 3:
                own.add(f"Skipped a table that is a copy of one in {first.name}.", urgent=True)
            else:
                blocks.append(block)
        notes.extend(own, path.name)

    frame = _assemble(
        blocks, request, sample_sheet, None if controls is None else _names(controls), notes
    )
    frame.attrs.update(
        notes=tuple(dict.fromkeys(notes.every)), warnings=tuple(dict.fromkeys(notes.urgent))
    )
    frame.attrs["scale_stated"] = all(block.scale_stated for block in blocks)
    for sentence in frame.attrs["warnings"]:
        warnings.warn(sentence, RefmixWarning, stacklevel=2)
    return frame


def _names(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, given))


def _request(
    scale: str,
    genes: Iterable[str] | None,
    covariates: Iterable[str],
    genes_in: str | None,
    columns: Mapping[str, str],
) -> Request:
    scale = check_scale(scale)
    if genes_in not in (None, "rows", "columns"):
        raise InputError(f"genes_in must be 'rows' or 'columns', not {genes_in!r}.")
    if unknown := set(columns) - {"sample", "gene", "value", "well", "plate", scale}:
        raise InputError(
            f"columns takes sample, gene, value, well and plate, not {listing(unknown)}."
        )
    headings = {scale if field == "value" else field: name for field, name in columns.items()}
    return Request(
        scale, None if genes is None else _names(genes), _names(covariates), genes_in, headings
    )


def _plate_names(paths: str | os.PathLike | Iterable[str | os.PathLike]) -> dict[Path, str]:
    """Name each file's plate after the file, with as much of its path as tells it from others."""
    is_list = isinstance(paths, Iterable) and not isinstance(paths, str | pd.DataFrame)
    given: list = list(paths) if is_list else [paths]  # type: ignore[arg-type]
    if not all(isinstance(path, str | os.PathLike) for path in given):
        raise InputError("paths must be a file's path or a list of them.")
    files = list(dict.fromkeys(map(Path, given)))
    if not files:
        raise InputError("No files were given.")
    names = {path: path.stem for path in files}
    for longer in (lambda path: f"{path.parent.name}/{path.name}", str):
        counts = Counter(names.values())
        names = {path: longer(path) if counts[name] > 1 else name for path, name in names.items()}
    return names


def _label_plates(blocks: list[Block], name: str, several_files: bool) -> None:
    several_parts = len({block.part for block in blocks}) > 1
    for block in blocks:
        plate = f"{name} {block.part}" if several_parts else name
        if "well" in block.labels or several_files or several_parts:
            block.labels.setdefault("plate", [plate] * len(block.values))
        if block.numbered and (several_files or several_parts):
            block.labels["sample"] = [f"{plate} row {row}" for row in block.labels["sample"]]


def _complete_names(block: Block, path: Path, gene_from: str | None, notes: Notes) -> None:
    labels = block.labels
    if not any(labels.get("gene", ())):
        dyes = sorted(set(labels.get("dye", ())) - {""})
        if gene_from == "file" or (gene_from == "sheet" and block.part):
            labels["gene"] = [path.stem if gene_from == "file" else block.part] * len(block.values)
        elif dyes and (gene_from == "dye" or len(dyes) > 1):
            labels["gene"] = labels["dye"]
            notes.add(
                f"No genes are named, so the dyes stand for them: {listing(dyes)}. If a dye was "
                "used for more than one gene, give a plate map.",
                urgent=gene_from is None,
            )
        else:
            raise InputError(
                "the file names no genes. Give a plate map with well and gene columns or, if each "
                "file or sheet is one gene and named after it, pass gene_from='file' or 'sheet'."
            )
    if not any(labels.get("sample", ())):
        if not {"", "unknown"}.isdisjoint(labels.get("role", [""])):
            raise InputError(
                "the file names no samples. Give a plate map with well and sample columns, or "
                "name the samples' column with columns={'sample': ...}."
            )
        labels["sample"] = [""] * len(block.values)


def _assemble(
    blocks: list[Block],
    request: Request,
    sheet: pd.DataFrame | None,
    controls: Sequence[str] | None,
    notes: Notes,
) -> pd.DataFrame:
    def column(field: str) -> np.ndarray:
        return joining.gather(
            block.labels.get(field) or [""] * len(block.values) for block in blocks
        )

    values = np.concatenate([block.values for block in blocks])
    status = joining.gather(block.status for block in blocks)
    sample = joining.merge_spellings(
        column("sample"), "samples", notes, () if sheet is None else sheet.index
    )
    gene = joining.merge_spellings(column("gene"), "genes", notes, request.genes or ())
    _check_genes(list(pd.unique(gene)), request, notes)
    if sheet is None:
        joining.report_lookalikes(pd.unique(sample), "samples", notes)
    role = _roles(column("role"), sample, values, controls, notes)
    is_control, is_standard = (role == "negative") | (role == "positive"), role == "standard"

    values[status == "nondetect"] = np.nan
    unnamed = ((gene == "") | ((sample == "") & ~is_control & ~is_standard)) | (role == "empty")
    _report_unnamed(unnamed, values, notes)
    set_aside = unnamed | (status == "omitted") | ((status == "failed") & np.isfinite(values))
    status[is_control & ~set_aside] = "control"
    status[is_standard & ~set_aside] = "standard"
    status[unnamed] = "omitted"

    table = {"sample": sample, "gene": gene, request.scale: values, "status": status}
    for field in ("well", "plate"):
        if any(field in block.labels for block in blocks):
            table[field] = column(field)
    if is_control.any():
        table["control"] = np.where(is_control, role, "")
    if is_standard.any():
        amounts = [
            np.full(len(b.values), np.nan) if b.amounts is None else b.amounts for b in blocks
        ]
        table["standard_quantity"] = np.where(is_standard, np.concatenate(amounts), np.nan)
    frame = joining.add_covariates(
        pd.DataFrame(table), joining.carried_columns(blocks, sample), notes
    )
    if sheet is not None:
        is_sample = ~(is_control | is_standard | (status == "omitted"))
        frame = joining.add_covariates(
            frame, joining.sheet_columns(sheet, sample, is_sample, notes), notes
        )
    return frame


def _check_genes(found: list[str], request: Request, notes: Notes) -> None:
    if absent := [gene for gene in request.genes or () if gene not in found]:
        raise InputError(f"No file has the genes {listing(absent)}; they have {listing(found)}.")
    joining.report_lookalikes(found, "genes", notes)
    if dates := [gene for gene in found if _DATE.fullmatch(gene)]:
        notes.add(
            f"A spreadsheet seems to have turned genes into dates: {listing(dates)}.", urgent=True
        )


def _roles(
    role: np.ndarray,
    sample: np.ndarray,
    values: np.ndarray,
    controls: Sequence[str] | None,
    notes: Notes,
) -> np.ndarray:
    """Return `role`, with the samples that are negative controls by name marked so."""
    codes, names = pd.factorize(sample)
    if controls is None:
        by_name = np.array([names_negative_control(name) for name in names])
    else:
        wanted = {name_key(name): name for name in controls}
        keys = [name_key(name) for name in names]
        if absent := [wanted[key] for key in wanted.keys() - set(keys)]:
            raise InputError(f"No file has the controls {listing(absent)}.")
        by_name = np.array([key in wanted for key in keys])
    rows = np.flatnonzero(by_name[codes])
    rows = rows[(role[rows] == "") | (role[rows] == "unknown")]
    role[rows] = "negative"
    if len(rows) and controls is None:
        # NTC is also short for non-targeting control, which is a sample like any other.
        notes.add(
            f"Taken for negative controls by name: {listing(pd.unique(sample[rows]))}. If they "
            "are samples, list the true controls with controls=[...].",
            urgent=bool((values[rows] < 33).any()),
        )
    return role


def _report_unnamed(unnamed: np.ndarray, values: np.ndarray, notes: Notes) -> None:
    if unnamed.any():
        measured = int(np.isfinite(values[unnamed]).sum())
        notes.add(
            f"{unnamed.sum()} wells have no sample or no gene and count as omitted; {measured} of "
            "them have a value. A plate map can name them.",
            urgent=measured > 0,
        )
