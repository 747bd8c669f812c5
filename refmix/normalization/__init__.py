"""Normalise genes of interest to a chosen set, and estimate their fold changes."""

from refmix.normalization.result import Normalization, normalize

__all__ = ["Normalization", "normalize"]
