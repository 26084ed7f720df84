"""Real kernels tried on other hardware."""
