"""Taking columns out of any container, and reading numbers, dates and lists from text."""
