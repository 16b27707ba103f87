"""Which endpoints belong in each zonal NEG, and the attaches and detaches that get them there."""
