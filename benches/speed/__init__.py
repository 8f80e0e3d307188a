"""Speed, side by side with other packages."""
