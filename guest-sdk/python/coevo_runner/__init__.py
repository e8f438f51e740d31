"""Loads a Python guest inside a sandbox. Internal to coevo.

The guest shares this process, so no limit depends on anything here. Only `warm` is trusted, and it has done its work
before any of a guest's code runs.
"""
