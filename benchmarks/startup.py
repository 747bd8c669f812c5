"""What a new process costs, against importing pandas, patsy and scipy.linalg."""

import os
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

from timing import best_times

MODEL = """
import numpy as np, pandas as pd, refmix as rm
rng = np.random.default_rng(0)
table = pd.DataFrame(25 + rng.normal(size=(40, 1)) + rng.normal(0, 0.4, (40, 10))).add_prefix("G")
model = rm.ReferenceModel.from_formula("~ group", table.assign(group=list("ab") * 20), scale="cq")
"""
JOBS = {
    "import pandas, patsy, scipy.linalg": ["-c", "import pandas, patsy, scipy.linalg"],
    "import refmix": ["-c", "import refmix"],
    "10 genes: bootstrap, subsets, select": [
        "-c",
        MODEL + "draws = model.fit().bootstrap(rng=1); draws.subsets(); str(draws.select())",
    ],
    "10 genes: recommend": ["-c", MODEL + "str(model.recommend())"],
    "refmix select --example": ["-m", "refmix", "select", "--example"],
}


def run(arguments, **environment):
    command = [sys.executable, *arguments]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)


if __name__ == "__main__":
    seconds = best_times([partial(run, arguments) for arguments in JOBS.values()], 7)
    for name, taken in zip(JOBS, seconds, strict=True):
        print(f"{name}: {taken:.2f} s ({taken / seconds[0]:.2f}x)")
    with TemporaryDirectory() as empty:
        first = partial(run, JOBS["refmix select --example"], NUMBA_CACHE_DIR=empty)
        print(f"the first run ever, which compiles: {best_times([first], 1)[0]:.1f} s")
