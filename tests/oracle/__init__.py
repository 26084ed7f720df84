"""A real libLLVM, as the source of expected values and as the speed baseline."""
