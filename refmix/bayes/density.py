"""The compiled log posterior, in the coordinates that the sampler moves in.

The data fix V tightly and say nothing of its split, so in the priors' own variables the posterior
is a curved ridge that narrows as samples are added. Here V is one group of coordinates, in which
the likelihood is nearly a sphere at any sample size, and the split is one more. The part between
subjects is often near zero and led by its prior, so it keeps the priors' variables.
``docs/bayes.md`` has the equations.
"""

from typing import NamedTuple

import numpy as np

from refmix.bayes.blocks import Blocks
from refmix.bayes.likelihood import add_times, compiled, evaluate, invert, product


class Target(NamedTuple):
    """The priors and the coordinates.

    A point is the within part, the between part, the log replicate SDs and the coefficients.
    """

    cuts: np.ndarray  # where the first three of those end
    eta: float
    spread: float
    log_sd: np.ndarray  # 3 x J, the priors' centres: within, between and replicate
    loading: np.ndarray  # the priors' scales, within and between
    root: np.ndarray  # of a guess at V; its last column is constant
    theta_map: np.ndarray  # q x (p * J), from the point's coefficients to theta
    replicate_df: np.ndarray
    well_gene: np.ndarray  # with the next two, the rows of the sums of squares between replicates
    well_values: np.ndarray
    well_design: np.ndarray


@compiled
def _triangle(point: np.ndarray, size: int) -> np.ndarray:
    """Fill a lower triangle by rows; the diagonal is on the log scale."""
    triangle, at = np.zeros((size, size)), 0
    for i in range(size):
        for j in range(i + 1):
            triangle[i, j] = np.exp(point[at]) if i == j else point[at]
            at += 1
    return triangle


@compiled
def _within(
    point: np.ndarray, root: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
    """Return ``V = C (T'T)^-1 C'``, s2, T and ``C (T'T)^-1``."""
    size = len(root)
    triangle, inner = _triangle(point, size), np.zeros((size, size))
    for k in range(size):
        for i in range(k + 1):
            for j in range(k + 1):
                inner[i, j] += triangle[k, i] * triangle[k, j]
    invert(inner)
    half = product(root, inner)
    most = (root[0, -1] / triangle[-1, -1]) ** 2  # the s2 that would leave R singular
    return product(half, root), most / (1 + np.exp(-point[-1])), triangle, half


@compiled
def _between(point: np.ndarray, target: Target) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
    """Return the covariance, s2, Bartlett's triangle and the root of R."""
    size = len(target.root) if len(point) else 0
    triangle, factor = _triangle(point, size), np.zeros((size, size))
    loading = (point[-1] * target.loading[1]) ** 2 if size else 0.0
    for i in range(size):
        squares = 0.0
        for j in range(i + 1):
            squares += triangle[i, j] ** 2
        sd = np.exp(target.log_sd[1, i] + point[i - size - 1])
        for j in range(i + 1):
            factor[i, j] = triangle[i, j] * sd / np.sqrt(squares)
    covariance = product(factor, factor)
    for i in range(size):
        for j in range(size):
            covariance[i, j] += loading
    return covariance, loading, triangle, factor


@compiled
def _replicate(point: np.ndarray, target: Target) -> np.ndarray:
    variances, at = np.zeros(len(target.root)), 0
    for j in range(len(variances)):
        if target.replicate_df[j]:
            variances[j] = np.exp(2 * (target.log_sd[2, j] + point[at]))
            at += 1
    return variances


@compiled
def components(
    target: Target, point: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray, float, np.ndarray]:
    """Return V and s2 within subjects, the same between them, and the replicate variances."""
    a, b, c = target.cuts[0], target.cuts[1], target.cuts[2]
    within, between = _within(point[:a], target.root), _between(point[a:b], target)
    return within[0], within[1], between[0], between[1], _replicate(point[b:c], target)


@compiled
def _within_prior(
    point: np.ndarray, target: Target, parts: tuple, slope: np.ndarray, gradient: np.ndarray
) -> float:
    """Return the log prior with its Jacobian; fill `gradient`, given the likelihood's `slope`."""
    covariance, loading, triangle, half = parts
    size, eta, share = len(covariance), target.eta, 1 / (1 + np.exp(-point[-1]))
    penalty = loading / (2 * target.loading[0] ** 2)
    total = np.log(loading) / 2 - penalty - eta * np.log1p(np.exp(point[-1]))
    on_log_loading, power = 0.5 - penalty, eta + (size - 1) / 2
    for j in range(size):
        innate = covariance[j, j] - loading
        z = (np.log(innate) / 2 - target.log_sd[0, j]) / target.spread
        total -= power * np.log(innate) + z * z / 2
        on_innate = -(power + z / (2 * target.spread)) / innate
        slope[j, j] += on_innate
        on_log_loading -= on_innate * loading
    moved = product(triangle, half)
    pulled, at = product(moved, slope), 0
    for i in range(size):
        for j in range(i + 1):
            gradient[at] = 0.0
            for k in range(size):
                gradient[at] -= 2 * pulled[i, k] * half[k, j]
            at += 1
        exponent = i + 2 - 2 * (size + eta)
        total += exponent * point[at - 1]
        gradient[at - 1] = gradient[at - 1] * triangle[i, i] + exponent
    gradient[-2] -= 2 * on_log_loading
    gradient[-1] = on_log_loading * (1 - share) - eta * share
    return total


@compiled
def _between_prior(
    point: np.ndarray, target: Target, parts: tuple, slope: np.ndarray, gradient: np.ndarray
) -> float:
    """Do as `_within_prior`. A Wishart matrix on J - 1 + 2 eta df has LKJ(eta) correlations."""
    triangle, factor = parts[2], parts[3]
    size, at = len(factor), 0
    total, on_factor = -(point[-1] ** 2) / 2, np.zeros(size)
    gradient[-1] = -point[-1]
    for i in range(size):
        on_factor.fill(0.0)
        add_times(on_factor, 2.0, factor, slope[i])
        on_log_sd = squares = 0.0
        for j in range(size):
            on_log_sd += on_factor[j] * factor[i, j]
            squares += triangle[i, j] ** 2
            gradient[-1] += 2 * slope[i, j] * point[-1] * target.loading[1] ** 2
        stretch, z = factor[i, i] / triangle[i, i], point[i - size - 1] / target.spread
        for j in range(i + 1):
            gradient[at] = on_factor[j] * stretch - triangle[i, j] * (on_log_sd / squares + 1)
            at += 1
        df = size - 1 + 2 * target.eta - i
        total += df * point[at - 1] - (squares + z * z) / 2
        gradient[at - 1] = gradient[at - 1] * triangle[i, i] + df
        gradient[i - size - 1] = on_log_sd - z / target.spread
    return total


@compiled
def log_posterior(target: Target, data: Blocks, point: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the log posterior density, up to a constant, and its gradient."""
    a, b, c = target.cuts[0], target.cuts[1], target.cuts[2]
    gradient = np.zeros(len(point))
    within, between = _within(point[:a], target.root), _between(point[a:b], target)
    replicate, coefficients = _replicate(point[b:c], target), point[c:]
    theta = np.zeros((data.basis.shape[1], len(replicate)))
    add_times(theta.ravel(), 1.0, target.theta_map, coefficients)
    densities, on_within, on_between, on_replicate, on_theta = evaluate(
        data, within[0], between[0], replicate, theta
    )
    total = _within_prior(point[:a], target, within, on_within, gradient[:a])
    if b > a:
        total += _between_prior(point[a:b], target, between, on_between, gradient[a:b])
    for density in densities:
        total += density
    flat = on_theta.ravel()
    for k in range(len(coefficients)):
        for i in range(len(flat)):
            gradient[c + k] += target.theta_map[k, i] * flat[i]

    for well, j in enumerate(target.well_gene):
        residual = target.well_values[well]
        for k in range(target.well_design.shape[1]):
            residual -= target.well_design[well, k] * coefficients[k]
        total -= residual**2 / (2 * replicate[j])
        on_replicate[j] += (residual / replicate[j]) ** 2 / 2
        for k in range(target.well_design.shape[1]):
            gradient[c + k] += target.well_design[well, k] * residual / replicate[j]
    at = b
    for j, df in enumerate(target.replicate_df):
        if df:
            z = point[at] / target.spread
            total -= df * point[at] + z * z / 2
            gradient[at] = 2 * replicate[j] * on_replicate[j] - df - z / target.spread
            at += 1
    return total, gradient
