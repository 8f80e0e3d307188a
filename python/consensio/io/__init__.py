"""Model files, and the migrations that open models of earlier formats."""

from consensio.io.file import load, save
