"""Axes of any name, their products, and the steps along them."""
