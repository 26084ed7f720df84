"""Two builds compared: read each, pair their kernels, and judge each pair."""
