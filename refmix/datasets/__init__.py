"""Example data that ship with the package."""

from importlib.resources import files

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
