"""Normalise genes of interest to a chosen set, and estimate their fold changes."""

from refmix.normalization.result import Normalization
from refmix.normalization.run import normalize

__all__ = ["Normalization", "normalize"]
