"""Arrays in, Arrow tables out."""
