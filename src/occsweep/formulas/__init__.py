"""Formulas over whole columns. They are parsed, never run, so a definition stays data."""
