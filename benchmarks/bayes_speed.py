"""First and second `fit_bayes` beside a plain ``pm.sample`` of the same model, on the breast data.

Each runs in a new process, imports included. They run twice: with empty compile caches, then with
full ones. With ``--sizes``, time second fits of simulated studies of several sizes instead.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from bayes_studies import study

import refmix as rm


def clocks():
    """Return wall and CPU seconds; on a busy machine the second is the steadier."""
    return np.array([time.perf_counter(), sum(os.times()[:4])])


def breast_model(rows=slice(None)):
    data = rm.datasets.breast_tumours().iloc[rows]
    return rm.ReferenceModel.from_formula("~ 1", data, scale="quantity", log_base="e")


def least_ess(idata):
    import arviz

    found = arviz.ess(idata, var_names=["cov", "gene_sd", "loading_sd"])
    return min(float(found[name].min()) for name in ("cov", "gene_sd", "loading_sd"))


def ours():
    times = {}
    for name, rows in (
        ("first fit_bayes", slice(None)),
        ("second fit_bayes", slice(None, None, -1)),
    ):
        model, start = breast_model(rows), clocks()
        post = model.fit_bayes(rng=1, progress=False)
        times[name] = [*(clocks() - start), least_ess(post.idata)]
    return times


def plain():
    model, start = breast_model(), clocks()
    import pymc as pm

    idata = pm.sample(model=rm.bayes.pymc_model(model), random_seed=1, chains=4, progressbar=False)
    return {"pm.sample": [*(clocks() - start), least_ess(idata)]}


def compare(folder):
    caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
    found = {}
    for side in ("ours", "plain"):
        command = [sys.executable, __file__, side]
        output = subprocess.check_output(command, env=os.environ | caches)
        found |= json.loads(output.splitlines()[-1])
    table = pd.DataFrame(found, ["wall", "cpu", "ess"]).T
    for clock in ("wall", "cpu"):
        table[f"{clock} gain"] = table[clock]["pm.sample"] / table[clock]
    return table.round(1)


def sizes():
    rng = np.random.default_rng(1)
    study(rng, 20, 3)[0].fit_bayes(rng=1)
    designs = [(n, 10, {"gaps": gaps}) for gaps in (0, 0.05) for n in (40, 400)]
    designs += [(4000, 10, {}), (40, 20, {}), (40, 10, {"visits": 2})]
    for n_samples, n_genes, extra in designs:
        model, start = study(rng, n_samples, n_genes, **extra)[0], clocks()
        post = model.fit_bayes(rng=1, n_jobs=1, progress=False)
        cpu = (clocks() - start)[1]
        print(f"{n_samples} x {n_genes} {extra}: {cpu:.1f} CPU s. {post.convergence.describe()}")


if __name__ == "__main__":
    if sys.argv[1:] in (["ours"], ["plain"]):
        print(json.dumps({"ours": ours, "plain": plain}[sys.argv[1]]()))
    elif "--sizes" in sys.argv:
        sizes()
    else:
        with tempfile.TemporaryDirectory() as cache:
            for state in ("Cold", "Warm"):
                print(f"{state} compile caches\n{compare(cache)}", flush=True)
