"""The PyMC model is the one that `fit_bayes` samples, and can be extended."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import refmix as rm
from refmix.bayes import Priors, pymc_model
from refmix.bayes.pointwise import log_likelihood
from refmix.design.basis import literal_rows


@pytest.mark.parametrize("name", ["gaps", "replicates", "everything"])
def test_the_pymc_likelihood_is_the_compiled_one(simulate, name):
    import pymc as pm

    model = simulate(name)[0]
    graph, rng = pymc_model(model), np.random.default_rng(1)
    names = [n for n in ("cov", "between_cov", "replicate_sd", "gamma") if n in graph.named_vars]
    outputs = [*graph.replace_rvs_by_values([graph[n] for n in names]), graph.datalogp]
    function = pm.compile(graph.value_vars, outputs, mode="FAST_COMPILE", on_unused_input="ignore")
    shapes = [variable.shape.eval(mode="FAST_COMPILE") for variable in graph.free_RVs]
    well_sample = model.table.sample[literal_rows(model.table)[0]]
    gaps = []
    for _ in range(3):
        point = {
            v.name: rng.normal(0, 0.3, s) for v, s in zip(graph.value_vars, shapes, strict=True)
        }
        *values, theirs = function(**point)
        variables, problem = {n: v[None] for n, v in zip(names, values, strict=True)}, model.problem
        if model.subject:  # given their subjects' effects, the samples are independent
            effects = point["subject_score"] @ np.linalg.cholesky(variables.pop("between_cov")[0]).T
            left = problem.values - effects[problem.subjects]
            problem = replace(problem, values=left, subjects=None)
        gaps.append(theirs - log_likelihood(problem, variables, well_sample).sum())
    assert np.ptp(gaps) < 1e-6


def test_an_extended_model_keeps_the_posterior_and_gains_a_variable(simulate):
    import pymc as pm

    model = simulate("complete", n_samples=10)[0]  # so few that the priors matter
    priors = Priors(eta=3, spread=0.6, gene_sd={"A": 0.15}, loading_sd=0.4)
    with pymc_model(model, priors) as graph:
        pm.Normal("extra", 5, 2)
    theirs = model.fit_bayes(pymc_model=graph, rng=1, progress=False)
    ours = model.fit_bayes(priors=priors, rng=1)
    assert (abs(theirs.table["mean"] - ours.table["mean"]) < 0.12 * ours.table["std"]).all()
    np.testing.assert_allclose(theirs.table["std"], ours.table["std"], rtol=0.15)
    for post in (theirs, ours):  # here the exact posterior mean is least squares
        ess = post.convergence.table.filter(like="coef[", axis=0)["ess"].to_numpy()
        error = post.coefficient_table()["std"] / np.sqrt(ess)
        assert (abs(post.params - model.fit().params) < 4 * error).all()
    posterior = pickle.loads(pickle.dumps(theirs)).idata["posterior"]
    pair = (np.asarray(p["corr"])[..., 0, 2].ravel() for p in (posterior, ours.idata["posterior"]))
    assert stats.ks_2samp(*pair).statistic < 0.05
    assert posterior["extra"].mean().item() == pytest.approx(5, abs=0.15)
    assert "extra[0]" in theirs.convergence.table.index


def test_an_extension_of_another_model_is_refused(breast, simulate):
    graph = pymc_model(breast)
    with pytest.raises(rm.InputError, match="another model"):
        simulate("complete")[0].fit_bayes(pymc_model=graph)
    with pytest.raises(rm.InputError, match="own priors"):
        breast.fit_bayes(pymc_model=graph, priors=Priors())
