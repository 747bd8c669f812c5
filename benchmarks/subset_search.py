"""From a table to every subset's limit and mean rank, against the NumPy baseline."""

import numpy as np
from timing import best_times, numpy_baseline, peak_megabytes, simulated_table

import refmix as rm


def ours(table, n_jobs=None, interval="calibrated"):
    fit = rm.ReferenceModel.from_formula("~ 1", table, scale="log2").fit()
    return fit.bootstrap(1000, rng=1, n_jobs=n_jobs, progress=False).subsets(interval=interval)


def compare(n_genes, baseline):
    table, results = simulated_table(40, n_genes, seed=n_genes), {}

    def theirs():
        stack = baseline.bootstrap_covariances(table.to_numpy(), 1000, np.random.default_rng(1))
        results["limits"], results["ranks"] = baseline.subset_summary(stack)

    jobs = [theirs, lambda: ours(table), lambda: ours(table, n_jobs=1)]
    base, both, one = best_times(jobs, 2 if n_genes > 16 else 5)
    found = ours(table, interval="percentile")
    masks = [sum(1 << int(gene[1:]) for gene in genes) - 1 for genes in found["genes"]]
    print(
        f"{n_genes} genes: baseline {base:.3f} s, refmix {both:.3f} s ({base / both:.1f}x), "
        f"one thread {base / one:.1f}x; largest differences: "
        f"limit {np.abs(found['ucl'] - results['limits'][masks]).max():.0e}, "
        f"mean rank {np.abs(found['mean_rank'] - results['ranks'][masks]).max():.0e}"
    )


if __name__ == "__main__":
    for genes in (10, 15, 18):
        compare(genes, numpy_baseline())
    code = "from subset_search import *; ours(simulated_table(40, 20))"
    print(f"20 genes, the whole table: peak {peak_megabytes(code):.0f} MB")
