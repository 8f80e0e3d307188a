"""A package, so that the cluster lives only as long as these tests."""
