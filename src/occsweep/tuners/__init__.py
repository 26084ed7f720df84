"""Pruning autotuners' search spaces. Nothing here may drop a configuration that would run."""
