"""The RBM as a classical Ising system."""
