"""Independent tasks through joblib, so that one code path serves a laptop and a cluster."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from refmix.parallel import single_blas_thread, with_progress, worker_count

Result = TypeVar("Result")


def run_jobs(
    function: Callable[..., Result],
    tasks: Sequence[tuple[Any, ...]],
    n_jobs: int | None,
    label: str,
    progress: bool,
) -> list[Result]:
    """Return `function` of each task's arguments, in order; None leaves `n_jobs` to joblib."""
    from joblib import Parallel, delayed

    worker_count(n_jobs)  # checks it
    jobs = (delayed(_on_one_thread)(function, task) for task in tasks)
    with Parallel(n_jobs, return_as="generator") as parallel:
        return list(with_progress(parallel(jobs), len(tasks), label, progress))


def _on_one_thread(function: Callable[..., Result], task: tuple[Any, ...]) -> Result:
    # BLAS rounds differently on more threads, which could break a tie differently.
    with single_blas_thread():
        return function(*task)
