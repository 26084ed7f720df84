"""Axes, formulas and conditions, and the plan that lists a space's points."""
