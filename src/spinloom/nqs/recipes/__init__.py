"""Which wave functions to try, in which order, and from which starts."""
