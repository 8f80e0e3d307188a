"""Loss on real tables, beside the usual alternatives."""
