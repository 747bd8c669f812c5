"""Example data that ship with the package."""

from importlib.resources import files

import numpy as np
import pandas as pd


def breast_tumours() -> pd.DataFrame:
    """Return six candidate genes measured in 80 breast tumours, as relative quantities.

    The data are those of Szabo et al. 2004, Genome Biology 5:R59; the file ``NOTICE`` beside
    them has the licence. GAPD is the gene now called GAPDH.

    Returns
    -------
    pandas.DataFrame
        A ``sample`` column and one column per gene. Use it with ``scale="quantity"``.
    """
    with (files(__name__) / "szabo2004_breast.csv").open("rb") as table:
        return pd.read_csv(table)


def simulated_study(rng: int | np.random.Generator = 0) -> pd.DataFrame:
    """Return a simulated qPCR study with a known truth, one row per well.

    Each of 16 donors gives a control and a drug-treated sample, run in duplicate; half the donors
    give liver and half kidney. Of the candidates, REF1 to REF3 are the best. REF4 is the quietest
    but the drug raises it 1.6-fold, REF5 and REF6 are co-regulated, and REF7 and REF8 are noisy.
    The drug raises TARGET1 three-fold and leaves TARGET2 alone. 1% of the wells are empty.

    Returns
    -------
    pandas.DataFrame
        ``sample``, ``donor``, ``age``, ``tissue``, ``treatment``, ``gene`` and ``cq``.
    """
    random = np.random.default_rng(rng)
    genes = [*(f"REF{number}" for number in range(1, 9)), "TARGET1", "TARGET2"]
    sd = np.array([0.18, 0.2, 0.24, 0.12, 0.2, 0.2, 0.55, 0.7, 0.4, 0.4])
    module = np.array([0, 0, 0, 0, 0.4, 0.4, 0, 0, 0, 0])
    drug = np.log2([1, 1, 1, 1.6, 1, 1, 1, 1, 3, 1])
    donor, treated = np.divmod(np.arange(32), 2)

    def innate(count: int) -> np.ndarray:
        return (
            random.normal(size=(count, len(genes))) * sd + random.normal(size=(count, 1)) * module
        )

    expression = (innate(16)[donor] + innate(32)) / np.sqrt(2) + np.outer(treated, drug)
    cq = np.linspace(18, 29, len(genes)) - expression + random.normal(0, 0.6, (32, 1))
    samples = pd.DataFrame(
        {
            "sample": [f"S{number:02}" for number in range(1, 33)],
            "donor": [f"D{number + 1:02}" for number in donor],
            "age": random.integers(25, 76, 16)[donor],
            "tissue": np.where(donor % 2, "kidney", "liver"),
            "treatment": np.where(treated, "drug", "control"),
        }
    )
    wells = samples.merge(pd.DataFrame({"gene": np.repeat(genes, 2)}), how="cross")
    measured = np.repeat(cq.ravel(), 2) + random.normal(0, 0.1, len(wells))
    return wells.assign(cq=np.where(random.random(len(wells)) < 0.01, np.nan, measured.round(2)))
