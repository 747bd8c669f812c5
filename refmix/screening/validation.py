"""Leave each data set out, and see how the genes chosen from the rest do in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from refmix.errors import InputError
from refmix.screening.panel import choose, pooled_correlation
from refmix.screening.ranking import DatasetRanking, aggregate
from refmix.summary import Section, Summarised, Summary


@dataclass(frozen=True, repr=False)
class Validation(Summarised):
    """The result of leaving each data set out in turn.

    Attributes
    ----------
    table : DataFrame
        One row per left-out data set. `found` of the rest's top genes are in it, at `median_rank`,
        which is `median_percent` of its expressed genes. `var_panel`, `var_top` and
        `var_controls` are the variances there of the mean log2 expression of the proposed panel,
        of as many plain top genes, and of the `n_controls` controls that it measures.
    panels : dict
        The panel proposed without each data set.
    """

    table: pd.DataFrame
    panels: dict[str, tuple[str, ...]]
    top: int
    size: int

    def summary(self) -> Summary:
        """Return the table, with how often the panel did better than the top genes."""
        compared = self.table.dropna(subset=["var_panel", "var_top"])
        wins = (compared["var_panel"] < compared["var_top"]).sum()
        verdict = (
            f"The panel's mean varies less than that of the top {self.size} genes in "
            f"{wins} of {len(compared)} data sets."
        )
        return Summary(
            f"The top {self.top} genes of the rest, in each left-out data set",
            [Section("", (verdict,) if len(compared) else (), self.table)],
        )


def leave_one_out(
    rankings: Mapping[str, DatasetRanking],
    min_datasets: int | None,
    top: int,
    size: int,
    pool: int,
    controls: Sequence[str],
) -> Validation:
    """Validate the ranking and the panel; each file is read once more."""
    if len(rankings) < 2:
        raise InputError("Leaving a data set out needs at least two of them.")
    leaders, candidates = {}, {}
    for name, left_out in rankings.items():
        rest = [ranking for ranking in rankings.values() if ranking is not left_out]
        genes = aggregate(rest, min_datasets).index
        leaders[name] = genes[:top]
        # Both sets must be measurable in the left-out data; its values play no part.
        candidates[name] = list(genes[genes.isin(left_out.table.index)][:pool])
    needed = [*controls, *(gene for genes in candidates.values() for gene in genes)]
    matrices = {name: r.values(needed) for name, r in rankings.items() if r.read_rows}

    rows, panels = {}, {}
    for name, left_out in rankings.items():
        ranks = left_out.table["rank"].reindex(leaders[name]).dropna()
        median = ranks.median() if len(ranks) else np.nan
        is_list = "mean" not in left_out.table  # the length of a published list is arbitrary
        own, genes = matrices.get(name, pd.DataFrame()), candidates[name]
        others = [matrix for other, matrix in matrices.items() if other != name]
        panel: list[str] = []
        if len(own) and others and len(genes) >= size:
            choice = choose(pooled_correlation(others, genes), size, 0, 0, None)
            panel = [genes[i] for i in choice.chosen]
            panels[name] = tuple(left_out.table.loc[panel, "symbol"])
        rows[name] = {
            "found": len(ranks),
            "median_rank": median,
            "median_percent": np.nan if is_list else 100 * median / len(left_out.expressed),
            "var_panel": _variance_of_mean(own, panel),
            "var_top": _variance_of_mean(own, genes[:size]),
            "var_controls": _variance_of_mean(own, controls),
            "n_controls": sum(gene in own for gene in controls),
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("left_out")
    return Validation(table, panels, top, size)


def _variance_of_mean(matrix: pd.DataFrame, genes: Sequence[str]) -> float:
    values = matrix[[gene for gene in genes if gene in matrix]]
    # Centred first, so that a gap does not move a sample's mean by the missing gene's level.
    return np.nan if values.empty else float((values - values.mean()).mean(axis=1).var())
