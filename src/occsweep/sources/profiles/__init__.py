"""Profilers' own formats, and their dispatches grouped by kernel and launch shape."""
