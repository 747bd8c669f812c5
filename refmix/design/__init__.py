"""From a formula or a matrix to the design of the mean."""
