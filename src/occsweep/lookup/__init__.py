"""Complete lookup tables: occupancy is a step function, so a few boxes hold all of it."""
