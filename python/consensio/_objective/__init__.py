"""What a fit minimises: a loss, its link and the scale of its target."""
