"""Loads a Python guest inside a sandbox. Internal to coevo.

The guest shares this process, so nothing here is trusted and no limit depends on it.
"""
