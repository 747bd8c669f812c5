"""Residual cross-products of many tables at once, with gaps filled in by EM."""

from dataclasses import dataclass

import numpy as np

_MAX_ITERATIONS = 400
_TOLERANCE = 1e-3  # on a step's change in any covariance, relative to the innate variances


@dataclass(frozen=True)
class Moments:
    """For each table, its covariance, its filled-in residuals, and whether EM settled."""

    covariance: np.ndarray
    residuals: np.ndarray
    converged: np.ndarray


def loading_and_independent(covariance: np.ndarray) -> tuple[float, np.ndarray]:
    """Return moment estimates of s2 and d in ``s2 * 11' + diag(d)``; every d is positive."""
    n_genes, total = len(covariance), np.diag(covariance)
    if n_genes == 1:
        return 0.0, total.copy()
    centred = total - 2 * covariance.mean(axis=0) + covariance.mean()
    average = centred.sum() / (n_genes - 1)
    independent = np.full(n_genes, average)
    if n_genes > 2:
        independent = (centred - average / n_genes) / (1 - 2 / n_genes)
    independent = np.maximum(independent, np.maximum(centred / 4, 1e-6 * total.mean()))
    return max(float(covariance.mean() - independent.mean() / n_genes), 0.0), independent


def pseudo_sample(covariance: np.ndarray) -> np.ndarray:
    """Return the covariance of loading plus independent genes that is nearest to `covariance`."""
    loading, independent = loading_and_independent(covariance)
    return loading + np.diag(independent)


def rough_covariance(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return loading plus the genes' contrasts, from pairs of cells: enough for `pseudo_sample`."""
    observed = np.isfinite(values)
    residuals = np.where(observed, values, 0.0)
    residuals -= basis @ (basis.T @ residuals)
    for j in np.flatnonzero(~observed.all(axis=0)):
        rows = observed[:, j]
        fitted = basis[rows] @ np.linalg.lstsq(basis[rows], values[rows, j], rcond=None)[0]
        residuals[:, j] = 0
        residuals[rows, j] = values[rows, j] - fitted
    # Variances of differences, so that which samples a gene lacks does not leak loading into them.
    seen = observed.astype(float)
    pairs, squares = seen.T @ seen, (residuals**2).T @ seen
    variances = np.diag(squares) / np.diag(pairs)
    differences = (squares + squares.T - 2 * residuals.T @ residuals) / np.maximum(pairs, 1)
    differences = np.where(pairs > 0, differences, variances[:, None] + variances)
    own = differences.mean(axis=0) - differences.mean() / 2
    level = (residuals.sum(axis=1) / seen.sum(axis=1)) ** 2
    covariance = level.mean() + (own[:, None] + own - differences) / 2
    return covariance * len(basis) / (len(basis) - basis.shape[1])


def cross_products(
    tables: np.ndarray,
    basis: np.ndarray,
    df: np.ndarray | float,
    prior: np.ndarray | None = None,
    start: np.ndarray | None = None,
) -> Moments:
    """Return the residual covariance of each of `tables`, of shape (tables, samples, genes).

    Parameters
    ----------
    tables : array
        NaN marks a gap; tables with gaps should be residuals, as gaps start at zero.
    basis : array
        Orthonormal columns to project out: one matrix for all tables, or one each.
    df : float or array
        The residual degrees of freedom, of all tables or of each.
    prior : array, optional
        The covariance of one pseudo-sample to add. Gaps need it.
    start : array, optional
        The covariance that first fills the gaps; by default `prior`.
    """
    gaps = np.isnan(tables)
    filled = np.where(gaps, 0.0, tables)
    divisor = np.broadcast_to(df, len(tables))[:, None, None] + (prior is not None)
    bases = np.broadcast_to(basis, (len(tables), *basis.shape[-2:]))

    def project(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
        return rows - basis @ (basis.transpose(0, 2, 1) @ rows)

    def covariance_of(
        residuals: np.ndarray, extra: np.ndarray | float, divisor: np.ndarray
    ) -> np.ndarray:
        return (residuals.transpose(0, 2, 1) @ residuals + extra) / divisor

    converged = np.ones(len(tables), dtype=bool)
    if prior is None or not gaps.any():
        residuals = project(filled, bases)
        return Moments(
            covariance_of(residuals, 0.0 if prior is None else prior, divisor), residuals, converged
        )

    covariance = np.repeat((prior if start is None else start)[None], len(tables), axis=0)
    innate = np.sqrt(loading_and_independent(prior)[1])
    active, groups = np.arange(len(tables)), _rows_by_gap_count(gaps)
    residuals = filled
    for _ in range(_MAX_ITERATIONS):
        current = residuals[active]
        conditional = _fill_gaps(current, np.linalg.inv(covariance[active]), groups)
        residuals[active] = current = project(current, bases[active])
        updated = covariance_of(current, prior + conditional, divisor[active])
        change = np.abs(updated - covariance[active]) / np.outer(innate, innate)
        covariance[active] = updated
        moving = change.max(axis=(1, 2)) > _TOLERANCE
        converged[active] = ~moving
        if not moving.any():
            break
        if moving.mean() < 0.6:
            active = active[moving]
            groups = _rows_by_gap_count(gaps[active])
    return Moments(covariance, residuals, converged)


def _rows_by_gap_count(gaps: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """List the table, the row and the missing genes of all rows with 1, 2, ... gaps."""
    counts = gaps.sum(axis=2)
    groups = []
    for count in np.unique(counts[counts > 0]):
        table, row = np.nonzero(counts == count)
        groups.append(
            (table[:, None], row[:, None], np.nonzero(gaps[table, row])[1].reshape(-1, count))
        )
    return groups


def _fill_gaps(
    residuals: np.ndarray,
    precision: np.ndarray,
    groups: list[tuple[np.ndarray, np.ndarray, np.ndarray]],
) -> np.ndarray:
    """Put each gap at its conditional mean, and return the summed conditional covariances."""
    pull = residuals @ precision
    n_genes = residuals.shape[2]
    total = np.zeros(precision.size)
    for table, row, genes in groups:
        cells = (table * n_genes + genes)[:, :, None] * n_genes + genes[:, None, :]
        block = precision.ravel()[cells]
        conditional = 1 / block if genes.shape[1] == 1 else np.linalg.inv(block)
        residuals[table, row, genes] -= np.einsum(
            "rjk,rk->rj", conditional, pull[table, row, genes]
        )
        np.add.at(total, cells.ravel(), conditional.ravel())
    return total.reshape(precision.shape)
