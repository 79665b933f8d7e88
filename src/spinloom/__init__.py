"""Neural networks and spin systems: `spinloom.nqs` finds ground states, `spinloom.xy` compiles networks to spins."""

from spinloom.core.errors import InputError

__version__ = "0.1.0"
__all__ = ["InputError", "__version__"]
