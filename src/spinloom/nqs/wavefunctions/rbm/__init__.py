"""The plain restricted Boltzmann machine: dense, tied by translations, and the fused kernel of the ring."""
