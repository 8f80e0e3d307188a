"""From a user's rows to what a learner is given: a `Dataset`, a `Validation` and a `Budget`."""
