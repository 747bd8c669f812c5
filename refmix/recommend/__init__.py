"""The recommendation: the set of genes with the least expected normalising error."""
