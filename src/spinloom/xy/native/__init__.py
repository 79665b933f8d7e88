"""Networks trained through the spin equation, with one spin for each neuron. Needs the `torch` extra.

Layers pass phases to each other. While training they feel their hardware's noise and disorder; they always feel its
coupling bits. So `Network.graph` copies the trained couplings, and approximates nothing.
"""

from spinloom.xy.native.layers import Activation, Conv, Dense, Layer, Pool
from spinloom.xy.native.network import Network

__all__ = ["Activation", "Conv", "Dense", "Layer", "Network", "Pool"]
