"""Users' files: compiler output in `compiled`, and tables in `tabular`."""
