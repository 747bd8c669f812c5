"""Ready-made scenarios."""

from functools import partial
from typing import Any

import numpy as np

from refmix.errors import InputError, check_count, suggestion
from refmix.simulation.scenario import Scenario

KINDS = ("independent", "co-regulated", "mixed")
_SUITE = ((20, 0.5), (40, 0.1), (40, 1.0))  # samples, and the variance of loading


def paper_scenarios() -> list[Scenario]:
    """Return the five scenarios of Table 13 in Chervoneva et al. 2010."""
    weak, strong = np.full((5, 5), 0.2), np.zeros((5, 5))
    weak[:3, :3] = -0.2
    strong[[0, 1, 3, 4], [1, 0, 4, 3]] = -0.4, -0.4, 0.4, 0.4
    rows: list[tuple[str, float, list[float], np.ndarray | float]] = [
        ("uncorrelated", 0.16, [0.30, 0.35, 0.80, 0.90, 1.00], 0.0),
        ("all 0.2", 0.02, [0.60, 0.70, 0.75, 1.10, 1.20], 0.2),
        ("mixed 0.2", 0.10, [0.42, 0.45, 0.48, 0.60, 0.60], weak),
        ("mixed 0.4", 0.16, [0.30, 0.40, 0.60, 0.70, 0.80], strong),
        ("all 0.4", 0.10, [0.40, 0.50, 0.70, 0.80, 0.90], 0.4),
    ]
    diagonal = np.eye(5, dtype=bool)
    return [
        Scenario(np.outer(sd, sd) * np.where(diagonal, 1, correlation), loading, name, unit="ln")
        for name, loading, sd, correlation in rows
    ]


def realistic(kind: str = "independent", n_genes: int = 10, **options: Any) -> Scenario:
    """Return a scenario in which every data set has its own genes, with SDs from 0.2 to 0.7.

    Parameters
    ----------
    kind : {"independent", "co-regulated", "mixed"}
        No correlation; a random three and a random two genes correlated at 0.7; or the
        correlations of ``FF' + I``, where F has two columns of normal entries with SD 0.7.
    n_genes : int
        The number of candidates.
    **options
        Other parameters of `Scenario`.
    """
    if kind not in KINDS:
        raise InputError(f"Unknown kind {kind!r}. {suggestion(kind, KINDS)}")
    check_count(n_genes, "n_genes", least=5 if kind == "co-regulated" else 2)
    return Scenario(partial(_random_innate, kind, n_genes), **{"name": kind, **options})


def realistic_suite(n_genes: int = 10, **options: Any) -> list[Scenario]:
    """Return nine scenarios: each kind of `realistic`, under three designs.

    The designs have 20, 40 and 40 samples, and loading variances of 0.5, 0.1 and 1.
    """
    return [
        realistic(kind, n_genes, **options).replace(
            name=f"{kind}, loading {loading:g}", loading_variance=loading, n_samples=n_samples
        )
        for kind in KINDS
        for n_samples, loading in _SUITE
    ]


def group_shifts(
    shift: float = 1.0, n_shifted: int = 3, n_groups: int = 2, n_genes: int = 10, **options: Any
) -> Scenario:
    """Return `realistic` genes, of which a random `n_shifted` move between the groups.

    Each moves up or down in even steps, by `shift` from the first group to the last. `options`
    go to `realistic`; ``group_sd`` makes the groups' variances unequal.
    """
    check_count(n_groups, "n_groups", least=2)
    if check_count(n_shifted, "n_shifted", least=0) > check_count(n_genes, "n_genes"):
        raise InputError(f"n_shifted={n_shifted} is more than the {n_genes} genes.")
    shifts = partial(_random_shifts, np.linspace(0, shift, n_groups), n_shifted, n_genes)
    return realistic(n_genes=n_genes, shifts=shifts, **{"name": "group shifts", **options})


def heavy_tails(tail_df: float = 4.0, **options: Any) -> Scenario:
    """Return `realistic` genes whose values follow Student's t; `options` go to `realistic`."""
    return realistic(tail_df=tail_df, **{"name": "heavy tails", **options})


def missing_cells(missing: float = 0.05, **options: Any) -> Scenario:
    """Return `realistic` genes with cells empty at random; `options` go to `realistic`."""
    return realistic(missing=missing, **{"name": "missing cells", **options})


def _random_innate(kind: str, n_genes: int, rng: np.random.Generator) -> np.ndarray:
    sd, correlation = rng.uniform(0.2, 0.7, n_genes), np.zeros((n_genes, n_genes))
    if kind == "co-regulated":
        for module in np.split(rng.permutation(n_genes)[:5], [3]):
            correlation[np.ix_(module, module)] = 0.7
    elif kind == "mixed":
        factors = rng.normal(0, 0.7, (n_genes, 2))
        factors /= np.sqrt(1 + (factors**2).sum(axis=1, keepdims=True))
        correlation = factors @ factors.T
    np.fill_diagonal(correlation, 1)
    return correlation * np.outer(sd, sd)


def _random_shifts(
    steps: np.ndarray, n_shifted: int, n_genes: int, rng: np.random.Generator
) -> np.ndarray:
    directions = np.zeros(n_genes)
    directions[rng.permutation(n_genes)[:n_shifted]] = rng.choice([-1, 1], n_shifted)
    return np.outer(steps, directions)
