"""Profiler tables and users' own lists of candidates."""
