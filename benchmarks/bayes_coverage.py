"""How often the posterior's 95% upper limits cover the true variance, on simulated studies.

Usage: python benchmarks/bayes_coverage.py [studies per cell] [row ...]
"""

import sys
import warnings

import numpy as np
from bayes_studies import study

import refmix as rm

SIZES = [(20, 10, 0.5), (40, 10, 0.1), (12, 6, 1.0)]  # samples, genes, loading variance
ROWS = {
    kind: [{"n_samples": n, "n_genes": j, "loading": s2, "kind": kind} for n, j, s2 in SIZES]
    for kind in ("independent", "co-regulated", "mixed")
}
ROWS["gaps, replicates, subjects"] = [
    {"n_samples": 24, "n_genes": 6, "groups": 2} | extra
    for extra in ({"gaps": 0.05}, {"wells": 2, "gaps": 0.05}, {"visits": 2})
]


def coverage(rng, **design):
    """Return the share of all subsets covered, and whether criterion A's choice is."""
    model, truth = study(rng, **design)
    post = model.fit_bayes(rng=rng, n_chains=2, n_draws=300, n_tune=150, n_jobs=1, progress=False)
    table = post.draws.subsets()
    weights = np.array([np.isin(model.genes, genes) / len(genes) for genes in table["genes"]])
    covered = ((weights @ truth) * weights).sum(axis=1) <= table["ucl"].to_numpy()
    return covered.mean(), covered[0]


def main(n_studies=100, *rows):
    warnings.simplefilter("ignore", rm.RefmixWarning)  # the chains are short on purpose
    for row, (name, cells) in enumerate(ROWS.items()):
        if rows and row not in rows:
            continue
        rng = np.random.default_rng([2027, row])
        found = 100 * np.array([[coverage(rng, **c) for _ in range(n_studies)] for c in cells])
        every, chosen = found[..., 0], found[..., 1]
        print(
            f"{name}: {every.mean():.1f}% (SE {every.std() / every.size**0.5:.1f}); "
            f"by cell {every.mean(axis=1).round(1)}; the chosen set {chosen.mean():.1f}%, "
            f"by cell {chosen.mean(axis=1).round(1)}",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
