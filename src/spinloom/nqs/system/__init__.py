"""The physical system: lattices, Hamiltonians, the named models and their sign rotations."""
