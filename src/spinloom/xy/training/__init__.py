"""Networks trained through the equilibrium of their machine: from a table, from a teacher, or on the device."""
