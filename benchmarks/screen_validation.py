"""Print the screen's validation figures for the expression files given as arguments."""

import sys

from refmix.screening import CLASSICAL_CONTROLS, screen

result = screen(sys.argv[1:])
print(result.summary(10))
ribosomal = result.table.index[:50].str.fullmatch(r"RP[LS]\d+[AX]?|RPLP\d|RPSA")
print(f"\nRibosomal proteins in the top 50: {ribosomal.sum()}")
print(result.table["rank"].reindex(["RPL41", *CLASSICAL_CONTROLS]).to_string(), end="\n\n")
print(result.panel(), end="\n\n")
print(result.validate())
