"""The product of some axes, for each target, streamed to Parquet."""
