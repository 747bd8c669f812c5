"""Whether the chains can be trusted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

MAX_RHAT = 1.01
MIN_ESS = 400


@dataclass(frozen=True)
class Convergence:
    """The diagnostics of a run.

    Attributes
    ----------
    table : pandas.DataFrame
        The rank-normalised split ``rhat`` and the bulk ``ess`` of each quantity.
    divergences : int
        The draws whose trajectory diverged.
    """

    table: pd.DataFrame
    divergences: int

    @property
    def rhat(self) -> float:
        """The largest R-hat."""
        return float(self.table["rhat"].max(skipna=False))

    @property
    def ess(self) -> float:
        """The smallest effective sample size."""
        return float(self.table["ess"].min(skipna=False))

    def describe(self) -> str:
        """Give the three figures in a sentence."""
        return (
            f"Largest R-hat {self.rhat:.3f}, smallest bulk ESS {self.ess:,.0f}, "
            f"{self.divergences:,} divergences."
        )

    def cautions(self) -> tuple[str, ...]:
        """Say what went wrong, if anything, and what to do."""
        faults = []
        if not self.rhat < MAX_RHAT:
            worst = self.table["rhat"].fillna(np.inf).idxmax()
            faults.append(f"R-hat is {self.rhat:.3f} for {worst}, and should be under {MAX_RHAT}")
        if not self.ess >= MIN_ESS:
            faults.append(f"the ESS is only {self.ess:.0f}, and should be at least {MIN_ESS}")
        advice = ["n_draws and n_tune"] if faults else []
        if self.divergences:
            faults.append(f"{self.divergences:,} draws diverged")
            advice.append("target_accept")
        if not faults:
            return ()
        return (
            f"The sampler DID NOT CONVERGE: {'; '.join(faults)}. Do not rely on these results; "
            f"raise {', and '.join(advice)}, or use fewer genes.",
        )


def diagnose(chains: np.ndarray, labels: list[str], divergences: int) -> Convergence:
    """Check `chains`, of shape (chains, draws, quantities)."""
    import arviz
    import xarray

    dataset = xarray.Dataset({"all": (("chain", "draw", "quantity"), chains)})
    with np.errstate(invalid="ignore", divide="ignore"):  # a stuck chain gives NaN, which fails
        found = {"rhat": arviz.rhat(dataset), "ess": arviz.ess(dataset, method="bulk")}
    columns = {name: np.asarray(values["all"]) for name, values in found.items()}
    return Convergence(pd.DataFrame(columns, pd.Index(labels, name="quantity")), divergences)
