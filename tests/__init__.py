"""A regular package, so that no dependency's stray `tests` can shadow it."""
