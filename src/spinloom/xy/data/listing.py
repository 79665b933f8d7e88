"""Long lists of rows and spins, cut short for a message."""

import numpy as np


def first_few(numbers: np.ndarray, shown: int = 10) -> str:
    """Write `1, 2, 3 and 40 more`."""
    listed = ", ".join(map(str, numbers[:shown]))
    return f"{listed} and {len(numbers) - shown:,} more" if len(numbers) > shown else listed
