"""The checked table: log expression per well, the candidates, and what was set aside."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd

from refmix import scales
from refmix.data.wells import Wells
from refmix.efficiency import amplification_factor
from refmix.errors import InputError, listing, suggestion

Efficiency: TypeAlias = float | str | Mapping[str, float | str] | pd.Series | pd.DataFrame | None


@dataclass(frozen=True)
class Exclusion:
    """Something that the analysis leaves out; `gene` or `sample` is None for all of them."""

    gene: str | None
    sample: object
    reason: str


@dataclass(frozen=True)
class Cells:
    """Wells gathered by sample and gene; the arrays are samples x genes."""

    means: np.ndarray
    counts: np.ndarray
    squares: np.ndarray  # of the replicates about their mean


@dataclass(frozen=True)
class Table:
    """Every usable well of the candidates, the targets and the genes set aside."""

    frame: pd.DataFrame  # the covariates, in the rows of the user's table
    samples: pd.Index
    genes: tuple[str, ...]
    candidates: tuple[str, ...]
    targets: tuple[str, ...]
    row: np.ndarray  # per well, its row of `frame`
    sample: np.ndarray
    gene: np.ndarray
    value: np.ndarray  # log expression, in the unit of the results
    scale: str
    base: float
    efficiency: np.ndarray  # per gene
    max_cq: float
    exclusions: tuple[Exclusion, ...] = ()
    notes: tuple[str, ...] = ()

    def columns_of(self, genes: Sequence[str]) -> np.ndarray:
        """Return each well's position among `genes`, or -1."""
        index = {gene: position for position, gene in enumerate(genes)}
        return np.array([index.get(gene, -1) for gene in self.genes])[self.gene]

    def cells(self, genes: Sequence[str]) -> Cells:
        """Average the replicates of `genes`; a cell without a well is NaN."""
        column = self.columns_of(genes)
        kept = column >= 0
        cell, value = self.sample[kept] * len(genes) + column[kept], self.value[kept]
        shape = len(self.samples), len(genes)
        counts = np.bincount(cell, minlength=shape[0] * shape[1])
        means = np.bincount(cell, value, len(counts)) / np.where(counts, counts, np.nan)
        squares = np.bincount(cell, (value - means[cell]) ** 2, len(counts))
        return Cells(means.reshape(shape), counts.reshape(shape), squares.reshape(shape))

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Each sample's first row of `frame`."""
        return self.row[np.unique(self.sample, return_index=True)[1]]

    def varying_sample(self, column: str) -> object | None:
        """Return a sample whose wells differ in `column`, if there is one."""
        codes = pd.factorize(self.frame[column])[0]
        differs = codes[self.row] != codes[self.first_rows][self.sample]
        return self.samples[self.sample[differs.argmax()]] if differs.any() else None

    def per_sample(self, columns: Sequence[str]) -> pd.DataFrame:
        """Return `columns` with one row per sample; each must have one value in a sample."""
        for column in columns:
            if column not in self.frame.columns:
                raise InputError(
                    f"Unknown column {column!r}. {suggestion(column, self.frame.columns)}"
                )
            if (sample := self.varying_sample(column)) is not None:
                raise InputError(
                    f"Sample {sample} has more than one value of {column!r}, and rows with one "
                    "sample name are technical replicates. Give distinct samples distinct names; "
                    "if the column describes wells, use a long table and a two-sided formula."
                )
        return self.frame.iloc[self.first_rows][list(columns)].set_axis(self.samples)

    def with_values(self, values: np.ndarray, genes: tuple[str, ...]) -> "Table":
        """Return a table of other log `values`, samples x `genes`; NaN is a gap."""
        sample, gene = np.nonzero(~np.isnan(values))
        return replace(
            self,
            genes=genes,
            candidates=genes,
            targets=(),
            row=self.first_rows[sample],
            sample=sample,
            gene=gene,
            value=values[sample, gene],
            efficiency=np.full(len(genes), 2.0),
            exclusions=(),
        )

    def keep_samples(self, positions: np.ndarray) -> "Table":
        """Return the table of the samples at `positions`, in that order."""
        code = np.full(len(self.samples), -1)
        code[positions] = np.arange(len(positions))
        kept = code[self.sample] >= 0
        return replace(
            self,
            samples=self.samples[positions],
            row=self.row[kept],
            sample=code[self.sample[kept]],
            gene=self.gene[kept],
            value=self.value[kept],
        )


def build_table(
    wells: Wells,
    *,
    scale: str,
    log_base: float | str,
    genes: Sequence[str],
    targets: Sequence[str],
    efficiency: Efficiency,
    max_cq: float | None,
    max_nondetect: float,
) -> Table:
    """Check the values, find non-detects, take logs, and set aside what cannot be used."""
    if log_base not in (2, "2", "e", np.e):
        raise InputError(f"log_base must be 2 or 'e', not {log_base!r}.")
    if not 0 <= max_nondetect <= 1:
        raise InputError(f"max_nondetect is a share between 0 and 1, not {max_nondetect!r}.")
    base = 2.0 if log_base in (2, "2") else np.e
    candidates = _candidates(wells.genes, genes, targets)
    in_use = [gene for gene in wells.genes if gene in {*candidates, *targets}]
    wanted = np.isin(wells.genes, in_use)[wells.gene]
    limit = _cycle_limit(wells, scale, max_cq)
    nondetect = wanted & (wells.nondetect | ((wells.value >= limit) & np.isfinite(limit)))
    usable = wanted & ~nondetect & ~np.isnan(wells.value)
    _check_values(wells, usable, scale)
    factors, notes = _efficiencies(efficiency, wells.genes, in_use, scale)
    gene = wells.gene[usable]
    table = Table(
        frame=wells.frame,
        samples=wells.samples,
        genes=wells.genes,
        candidates=candidates,
        targets=tuple(targets),
        row=wells.row[usable],
        sample=wells.sample[usable],
        gene=gene,
        value=scales.to_natural_log(wells.value[usable], scale, factors[gene]) / np.log(base),
        scale=scale,
        base=base,
        efficiency=factors,
        max_cq=limit,
        notes=wells.notes + notes,
    )
    return _set_aside(table, wells, nondetect, max_nondetect)


def _candidates(
    present: Sequence[str], genes: Sequence[str], targets: Sequence[str]
) -> tuple[str, ...]:
    for names in (genes, targets):
        for name in names:
            if name not in present:
                raise InputError(f"Unknown gene {name!r}. {suggestion(name, present)}")
            if names.count(name) > 1:
                raise InputError(f"Duplicate gene name {name!r}.")
    return tuple(gene for gene in genes or present if gene not in targets)


def _cycle_limit(wells: Wells, scale: str, max_cq: float | None) -> float:
    if max_cq is None:
        return scales.cycle_limit(wells.value) if scale == "cq" else np.inf
    if scale != "cq" and np.isfinite(max_cq):
        raise InputError(f"max_cq applies to scale='cq', not to {scale!r}.")
    if not max_cq > 0:
        raise InputError(f"max_cq must be a positive number of cycles, not {max_cq!r}.")
    return float(max_cq)


def _check_values(wells: Wells, usable: np.ndarray, scale: str) -> None:
    broken, rule = scales.impossible(wells.value, scale)
    if (broken := broken & usable).any():
        well = int(broken.argmax())
        others = f" ({broken.sum()} values in all)" if broken.sum() > 1 else ""
        raise InputError(
            f"The value {wells.value[well]:g} of {wells.place(well)} cannot be on "
            f"scale={scale!r}: {rule}{others}. Check the scale, or leave the cell empty."
        )
    if scale == "quantity" and scales.looks_like_cq(wells.value[usable], wells.gene[usable]):
        raise InputError(
            "These values look like Cq, not quantities: all lie between 5 and 45 and vary by a "
            "few percent. Use scale='cq' or, if they are quantities, give their logs."
        )
    if scale == "cq" and usable.any() and np.median(wells.value[usable]) < 8:
        raise InputError("These values cannot be on scale='cq': most are below 8 cycles.")


def _efficiencies(
    efficiency: Efficiency, genes: Sequence[str], in_use: Sequence[str], scale: str
) -> tuple[np.ndarray, tuple[str, ...]]:
    if isinstance(efficiency, pd.DataFrame):
        if "efficiency" not in efficiency.columns:
            raise InputError("A table of efficiencies needs a column 'efficiency'.")
        by_gene = efficiency.set_index("gene") if "gene" in efficiency.columns else efficiency
        efficiency = by_gene["efficiency"]
    notes: tuple[str, ...] = ()
    if isinstance(efficiency, Mapping | pd.Series):
        given = {str(gene): value for gene, value in efficiency.items()}
        lacking = [gene for gene in in_use if gene not in given]
        if lacking and (unknown := [gene for gene in given if gene not in genes]):
            raise InputError(
                f"efficiency names {listing(unknown)}, which the table lacks, and has no value "
                f"for {listing(lacking)}."
            )
        if lacking:
            notes = (f"No efficiency was given for {listing(lacking)}; 2 is used.",)
        factors = np.array([_factor(gene, given[gene]) if gene in given else 2.0 for gene in genes])
    else:
        factors = np.full(
            len(genes), 2.0 if efficiency is None else amplification_factor(efficiency)
        )
    if scale != "cq" and (factors != 2).any():
        raise InputError(f"efficiency applies to scale='cq', not to {scale!r}.")
    return factors, notes


def _factor(gene: str, value: float | str) -> float:
    try:
        return amplification_factor(value)
    except InputError as error:
        raise InputError(f"{gene}: {error}") from None


def _set_aside(table: Table, wells: Wells, nondetect: np.ndarray, max_nondetect: float) -> Table:
    """Drop unusable candidates, then samples without any candidate, and record each."""
    cells = table.cells(table.genes)
    n_nondetects = np.zeros(cells.counts.shape, dtype=int)
    np.add.at(n_nondetects, (wells.sample[nondetect], wells.gene[nondetect]), 1)
    undetected = (n_nondetects > 0) & (cells.counts == 0)
    exclusions = []
    for gene in table.candidates:
        j = table.genes.index(gene)
        values = cells.means[cells.counts[:, j] > 0, j]
        failures = int(undetected[:, j].sum())
        if failures > max_nondetect * (tested := failures + len(values)) + 1e-9:
            exclusions.append(
                Exclusion(gene, None, f"not detected in {failures} of {tested} samples")
            )
        elif not len(values):
            exclusions.append(Exclusion(gene, None, "no values"))
        elif len(values) > 1 and np.ptp(values) < 1e-12:
            exclusions.append(Exclusion(gene, None, "the same value in every sample"))
    aside = {exclusion.gene for exclusion in exclusions}
    candidates = tuple(gene for gene in table.candidates if gene not in aside)
    if not candidates:
        reasons = listing(f"{item.gene} ({item.reason})" for item in exclusions)
        raise InputError(f"No candidate gene is left. Set aside: {reasons or 'none'}.")
    for i, j in zip(*np.nonzero(n_nondetects), strict=True):
        if table.genes[j] not in aside:
            reason = "not detected" if undetected[i, j] else "a replicate was not detected"
            exclusions.append(Exclusion(table.genes[j], table.samples[i], reason))
    measured = cells.counts[:, np.isin(table.genes, candidates)].any(axis=1)
    exclusions += [
        Exclusion(None, name, "no candidate has a value") for name in table.samples[~measured]
    ]
    table = replace(table, candidates=candidates, exclusions=tuple(exclusions))
    return table if measured.all() else table.keep_samples(np.flatnonzero(measured))
