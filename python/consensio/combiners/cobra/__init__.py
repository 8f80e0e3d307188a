"""Combiners that weigh out-of-fold rows by how near their predictions lie."""
