"""KFC: cluster the inputs in many ways, fit a model in each cluster, and combine the views."""
