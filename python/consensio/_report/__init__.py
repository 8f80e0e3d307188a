"""One HTML page that describes a fitted table model."""
