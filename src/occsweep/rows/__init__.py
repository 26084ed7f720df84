"""Tables of kernels in, tables of results out. `route.results` is the one way between them."""
