"""A chosen set of genes, whichever method chose it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from refmix.errors import InputError, as_names
from refmix.summary import Section, Summary, gene_set

if TYPE_CHECKING:
    from refmix.model import ReferenceModel


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """A set of reference genes. Your own method can return ``Selection(genes, model=model)``.

    Attributes
    ----------
    genes : tuple of str
        The set.
    method : str
        What chose it.
    model : ReferenceModel or None
        The data that it was chosen from.
    variance : float
        The variance of the log normalising factor, loading included; NaN if not estimated.
    ucl : float
        The upper limit of `variance`, allowing for the choice; NaN if not estimated.
    table : pandas.DataFrame or None
        The best sets by the same method.
    alternatives : tuple of tuples
        Other sets that are nearly as good.
    sections : tuple of Section
        The body of `summary`.
    """

    genes: tuple[str, ...]
    method: str = "your own choice"
    model: "ReferenceModel | None" = None
    variance: float = np.nan
    ucl: float = np.nan
    table: pd.DataFrame | None = None
    alternatives: tuple[tuple[str, ...], ...] = ()
    sections: tuple[Section, ...] = ()

    def __post_init__(self) -> None:
        genes = as_names(self.genes)
        if not genes or len(set(genes)) < len(genes):
            raise InputError(f"A selection needs one or more distinct genes, not {list(genes)}.")
        object.__setattr__(self, "genes", genes)

    @property
    def size(self) -> int:
        """The number of genes."""
        return len(self.genes)

    @property
    def sd(self) -> float:
        """The square root of `variance`."""
        return float(np.sqrt(self.variance))

    @property
    def ucl_sd(self) -> float:
        """The square root of `ucl`."""
        return float(np.sqrt(self.ucl))

    def summary(self) -> Summary:
        """Say what was chosen, how sure that is, and what was left out."""
        data = [] if self.model is None else [self.model.data_section()]
        return Summary(f"{gene_set(self.genes)}, by {self.method}", [*self.sections, *data])

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().as_html()
