"""From a Hamiltonian to trained weights, by stochastic reconfiguration."""
