"""A bootstrap of 40 x 10 with 5% missing, against refitting each resample with R's mmrm.

It needs `Rscript` with the package mmrm on PATH. mmrm is timed on 20 resamples, whether or not
it converges, and scaled to 1,000.
"""

import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import best_times, simulated_table

import refmix as rm

REFITS = """
suppressMessages(library(mmrm))
wide <- as.matrix(read.csv(commandArgs(TRUE)[1]))
refit <- function(rows) {
  long <- data.frame(
    y = c(wide[rows, ]), gene = factor(col(wide)[TRUE]), sample = factor(row(wide)[TRUE]))
  !inherits(try(suppressWarnings(mmrm(y ~ gene + us(gene | sample), long)), TRUE), "try-error")
}
invisible(refit(seq_len(nrow(wide))))
set.seed(1)
fits <- replicate(20, {
  seconds <- system.time(ok <- refit(sample(nrow(wide), replace = TRUE)))[["elapsed"]]
  c(seconds, ok)
})
cat(mean(fits[1, ]), mean(fits[1, fits[2, ] == 1]), sum(fits[2, ] == 0))
"""


def main():
    table = simulated_table(40, 10, missing=0.05)

    def ours():
        return rm.ReferenceModel.from_formula("~ 1", table, scale="log2").fit().bootstrap(1000, 1)

    draws, (seconds,) = ours(), best_times([ours], 5)
    usable = (np.linalg.eigvalsh(draws.covariances)[:, 0] > 0).sum()
    print(f"refmix: {seconds:.3f} s; {usable} of 1000 usable, {draws.n_unconverged} unconverged")
    if not shutil.which("Rscript"):
        raise SystemExit("Rscript is not on PATH, so mmrm was not timed.")
    with TemporaryDirectory() as folder:
        table.to_csv(Path(folder) / "table.csv", index=False)
        (Path(folder) / "refits.R").write_text(REFITS)
        output = subprocess.check_output(["Rscript", "refits.R", "table.csv"], cwd=folder)
    every, converged, failed = map(float, output.split())
    print(
        f"mmrm: {every:.2f} s a fit, {converged:.2f} s where it converges; {failed:.0f} of 20 fail"
    )
    print(f"refmix is {1000 * min(every, converged) / seconds:,.0f}x faster, by the lower time")


if __name__ == "__main__":
    main()
