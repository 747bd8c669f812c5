"""Simulated studies with a known covariance, for the Bayesian benchmarks."""

import numpy as np
import pandas as pd

import refmix as rm


def innate_covariance(kind, n_genes, rng):
    """Return R with SDs uniform on 0.2-0.7 and "independent", "co-regulated" or "mixed" genes."""
    correlation = np.eye(n_genes)
    if kind == "co-regulated":
        order = rng.permutation(n_genes)
        for members in (order[:3], order[3:5]):
            correlation[np.ix_(members, members)] = 0.7
        np.fill_diagonal(correlation, 1)
    elif kind == "mixed":
        factors = rng.normal(0, 0.7, (n_genes, 2))
        correlation += factors @ factors.T
        correlation /= np.sqrt(np.outer(*[np.diag(correlation)] * 2))
    sd = rng.uniform(0.2, 0.7, n_genes)
    return correlation * np.outer(sd, sd)


def study(
    rng, n_samples, n_genes, kind="mixed", loading=0.5, gaps=0.0, wells=1, visits=1, groups=1
):
    """Return a model of simulated data, and the true covariance of a sample's well means."""
    genes, zero = [f"g{j}" for j in range(n_genes)], np.zeros(n_genes)
    truth = loading + innate_covariance(kind, n_genes, rng)
    values, sample = rng.multivariate_normal(zero, truth, n_samples), np.arange(n_samples)
    if visits > 1:
        between = (loading + innate_covariance(kind, n_genes, rng)) / 2
        values += rng.multivariate_normal(zero, between, n_samples)[sample // visits]
        truth = truth + between
    sample = np.repeat(sample, wells)
    values = values[sample]
    if wells > 1:
        values += rng.normal(0, 0.2, values.shape)
        truth = truth + np.eye(n_genes) * 0.2**2 / wells
    values[rng.random(values.shape) < gaps] = np.nan
    table = pd.DataFrame(values, columns=genes).assign(
        sample=sample, group=sample % groups, donor=sample // visits
    )
    model = rm.ReferenceModel.from_formula(
        "~ C(group)" if groups > 1 else "~ 1",
        table,
        scale="log2",
        genes=genes,
        subject="donor" if visits > 1 else None,
    )
    return model, truth
