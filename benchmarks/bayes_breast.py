"""The posterior of the breast data beside REML, for the sets in Table 4 of Chervoneva et al."""

import refmix as rm

SETS = [
    "MRPL19 PUM1",
    "MRPL19 PSMC4",
    "ACTB SF3A1",
    "MRPL19 PUM1 PSMC4",
    "ACTB SF3A1 PUM1",
    "MRPL19 PUM1 PSMC4 SF3A1",
    "ACTB SF3A1 PUM1 GAPD",
]

data = rm.datasets.breast_tumours()
model = rm.ReferenceModel.from_formula("~ 1", data, scale="quantity", log_base="e")
fit = model.fit()
for seed in range(1, 6):
    post = model.fit_bayes(rng=seed)
    changes = [post.variance(genes.split()) / fit.variance(genes.split()) - 1 for genes in SETS]
    print(post.convergence.describe(), "Against REML:", *(f"{change:+.0%}" for change in changes))
