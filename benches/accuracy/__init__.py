"""Test loss, beside the usual alternatives.

`tables` reads and splits the data, `models` fits our models and their peers, and `__main__` runs
the studies. A study is a module whose `PARTS` are functions that return tables of results.
"""
