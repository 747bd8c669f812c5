"""The paper's methods on a plain table, without the cost of building a model for it."""

from functools import cached_property

import numpy as np

from refmix.baselines.grouped import leading_sds
from refmix.baselines.szabo_models import complete_sds
from refmix.comparison.methods import Chooser, Settings
from refmix.ranking import Ranking
from refmix.simulation.scenario import Dataset
from refmix.subsets.search import Search
from refmix.subsets.space import SubsetSpace


def chooser_for(dataset: Dataset, settings: Settings, seed: int) -> Chooser:
    """Return the quickest chooser that gives the model's own answers."""
    plain = dataset.groups is None and dataset.subjects is None and len(dataset.wells) == 1
    if plain and len(dataset.genes) >= 3 and not np.isnan(dataset.wells).any():
        return PlainChooser(dataset, settings, seed)
    return Chooser(dataset, settings, seed)


class PlainChooser(Chooser):
    """A `Chooser` for one complete group of independent samples."""

    def __init__(self, dataset: Dataset, settings: Settings, seed: int) -> None:
        super().__init__(dataset, settings, seed)
        self._values = dataset.wells[0]

    def _established(self, method: str, size: int | None) -> tuple[str, ...]:
        if method != "szabo":
            return super()._established(method, size)
        sd = complete_sds(self._values)[0]
        order = np.argsort(sd)
        count = size or 1 + int(leading_sds(sd[order]).argmin())
        return tuple(self.genes[j] for j in order[:count][: self.settings.max_size])

    @cached_property
    def _ranking(self) -> Ranking:
        n_samples, n_genes = self._values.shape
        n_draws = self.settings.n_draws
        # The products below grow with samples x genes squared, so large tables go the usual way.
        if self.settings.interval == "calibrated" or n_samples * (n_draws + n_genes**2) > 2**21:
            return super()._ranking
        space = SubsetSpace.build(self.genes, self._searched, draws=n_draws)
        centred = self._values - self._values.mean(axis=0)
        stack = resampled_covariances(centred, n_draws, np.random.default_rng(self.seed))
        estimate = centred.T @ centred / (n_samples - 1)
        return Ranking(Search(space, stack, 1, False), estimate, None, 0.95, None)


def resampled_covariances(
    centred: np.ndarray, n_draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the covariance of each resample of rows, from how often it takes each row."""
    n, n_genes = centred.shape
    rows = rng.integers(0, n, (n_draws, n))
    rows += n * np.arange(n_draws)[:, None]
    counts = np.bincount(rows.ravel(), minlength=rows.size).reshape(n_draws, n).astype(float)
    products = (centred[:, :, None] * centred[:, None, :]).reshape(n, -1) / (n - 1)
    sums = counts @ (centred / np.sqrt(n * (n - 1)))
    stack = (counts @ products).reshape(n_draws, n_genes, n_genes)
    stack -= np.einsum("bj,bk->bjk", sums, sums)
    return stack
