"""Every method side by side, scored in sample and on samples that it never saw."""

from refmix.comparison.methods import METHODS
from refmix.comparison.result import Comparison
from refmix.comparison.run import compare

__all__ = ["METHODS", "Comparison", "compare"]
