"""Choose qPCR reference genes with a mixed model, and know how sure the choice is."""

from refmix import datasets
from refmix.errors import InputError, RefmixWarning

__version__ = "0.1.0"
__all__ = ["InputError", "RefmixWarning", "datasets"]
