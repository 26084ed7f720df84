"""Kernels from code objects, bundles, assembly, build logs and Triton caches."""
