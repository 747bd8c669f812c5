"""The time and memory of `recommend`, against the NumPy baseline's bootstrap."""

import numpy as np
import pandas as pd
from timing import SHARED, best_times, numpy_baseline, peak_megabytes, simulated_table

import refmix as rm


def baseline_job(table):
    baseline, rng = numpy_baseline(), np.random.default_rng(1)
    values = table.to_numpy()
    return lambda: baseline.subset_summary(baseline.bootstrap_covariances(values, 1000, rng))


def mirna():
    table = pd.read_csv(SHARED / "data/qpcr/mestdagh2009_mirna.csv")
    return table, rm.ReferenceModel.from_formula("~ group", table, scale="cq").recommend(size=3)


if __name__ == "__main__":
    small = simulated_table(40, 10)
    jobs = [
        baseline_job(small),
        lambda: rm.ReferenceModel.from_formula("~ 1", small, scale="log2").recommend(),
    ]
    base, ours = best_times(jobs, 15)
    print(f"40 x 10: baseline {base:.3f} s, recommend {ours:.3f} s ({ours / base:.2f}x its time)")
    ratios = []
    for seed in range(30):  # correlated genes can call for more chains
        kind = ("independent", "co-regulated", "mixed")[seed % 3]
        model = rm.simulation.realistic(kind).simulate(40, rng=seed).model
        base, ours = best_times([baseline_job(model.expression()), model.recommend])
        ratios.append(ours / base)
    print("30 realistic tables: median, 90th percentile, most:", np.quantile(ratios, [0.5, 0.9, 1]))
    base, ours = best_times([baseline_job(simulated_table(40, 15)), mirna])
    print(f"miRNA: baseline at 15 genes {base:.2f} s, recommend {ours:.2f} s ({ours / base:.2f}x)")
    print(f"miRNA: peak {peak_megabytes('from recommend_speed import *; mirna()'):.0f} MB")
    table, best = mirna()
    print(f"miRNA: {best.genes}, highest Cq {table[list(best.genes)].max(axis=None):.1f} (cap 35)")
