"""Edge lists are read in `core`, since topologies use them too."""

from spinloom.core.edge_lists import read_edges

__all__ = ["read_edges"]
