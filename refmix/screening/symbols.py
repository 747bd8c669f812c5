"""Turn the labels of rows into gene symbols that match between data sets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

_SEVERAL = re.compile(r"\s*(?:/{2,}|[;,|])\s*")
_NUMBER_SUFFIX = re.compile(r"(?<=\w)\|\d+$|(?<=^ENSG\d{11})\.\d+$|(?<=^ENS...G\d{11})\.\d+$")
_MONTH = "(JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)"
# Spreadsheets turn MARCH1 and MARC1 into the same date, so the gene cannot be recovered.
_NO_GENE = re.compile(rf"\d\d?-{_MONTH}(-\d+)?|{_MONTH}-\d\d|\d+[-/]\d+[-/]\d+.*|\?.*|AFFX.*|__.*")


@dataclass(frozen=True)
class Symbols:
    """Each row's gene, '' where it has none or several, and how many rows those are."""

    spelling: np.ndarray
    keys: np.ndarray
    blank: int
    multi_gene: int
    renamed: int


def clean_symbols(labels: np.ndarray, aliases: Mapping[str, str]) -> Symbols:
    """Resolve `labels` to one gene each; `aliases` maps upper-case names to current symbols."""
    codes, distinct = pd.factorize(labels)
    genes = [_genes_of(label, aliases) for label in distinct]
    spelling = np.array([found[0] if len(found) == 1 else "" for found in genes], dtype=object)
    keys = np.array([gene.upper() for gene in spelling], dtype=object)
    counts = np.array([len(found) for found in genes])[codes]
    renamed = np.array([label.upper() in aliases for label in distinct])[codes]
    return Symbols(
        spelling[codes],
        keys[codes],
        blank=int((counts == 0).sum()),
        multi_gene=int((counts > 1).sum()),
        renamed=int((renamed & (counts == 1)).sum()),
    )


def gene_key(name: str, aliases: Mapping[str, str]) -> str:
    """Return the key under which a gene that the user names is held."""
    key = str(name).strip().upper()
    return aliases.get(key, key).upper()


def _genes_of(label: str, aliases: Mapping[str, str]) -> list[str]:
    label = aliases.get(label.upper(), label)
    if label.isalnum() and label[:4] != "AFFX":  # nearly every label; skips the patterns
        return [label]
    parts = _SEVERAL.split(_NUMBER_SUFFIX.sub("", label))
    genes = (aliases.get(part.upper(), part) for part in parts if part.strip("-"))
    return list({g.upper(): g for g in genes if not _NO_GENE.fullmatch(g.upper())}.values())
