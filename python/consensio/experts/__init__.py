"""Experts, their held-out predictions, and a combiner: what Consensus and KFC share."""
