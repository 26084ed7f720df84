"""Kernels from what users hold. `opener` is the one way in, and `options` the one record."""
