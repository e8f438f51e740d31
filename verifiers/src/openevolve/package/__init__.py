"""Stands in for the `openevolve` package, which is slow to import. Its other modules load if it is installed."""

import sys

__path__.extend(f"{folder}/openevolve" for folder in sys.path)
