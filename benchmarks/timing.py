"""What the speed benchmarks share: timers, the NumPy baseline and a simulated table."""

import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

SHARED = Path(__file__).resolve().parents[2] / "shared"


def numpy_baseline():
    """Return the module that holds the published procedure in plain NumPy."""
    sys.path.insert(0, str(SHARED / "bench"))
    return import_module("numpy_baseline")


def best_times(jobs, repeats=3, clock=time.perf_counter):
    """Return each job's least time over interleaved runs, so that all see the same machine."""
    times = np.empty((repeats, len(jobs)))
    for repeat in range(repeats):
        for at, job in enumerate(jobs):
            start = clock()
            job()
            times[repeat, at] = clock() - start
    return times.min(axis=0)


def cpu_times(jobs, repeats=3):
    """Return `best_times` in CPU time, which other work on the machine hardly changes."""
    return best_times(jobs, repeats, time.process_time)


def peak_megabytes(code):
    """Run `code` in a new process in this folder, and return its peak resident memory (Linux)."""
    report = "print([line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line][0])"
    command = [sys.executable, "-c", f"{code}\n{report}"]
    return int(subprocess.check_output(command, cwd=Path(__file__).parent).split()[-1]) / 1024


def simulated_table(n_samples, n_genes, missing=0.0, seed=0):
    """Return log2 values of independent genes that share a loading."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n_samples, n_genes)) * rng.uniform(0.2, 0.7, n_genes)
    values += rng.normal(0, 0.7, (n_samples, 1))
    values[rng.random(values.shape) < missing] = np.nan
    return pd.DataFrame(values).add_prefix("G")
