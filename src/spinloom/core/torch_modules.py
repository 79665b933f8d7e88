"""What both halves do with a user's PyTorch module."""

import copy
from typing import Any

from spinloom.core.errors import import_extra


def private_copy(module: Any) -> Any:
    """A deep copy of a `torch.nn.Module`, in evaluation mode.

    Pruning and weight_norm leave computed weights on a module, which `deepcopy` refuses unless they are detached.
    """
    torch = import_extra("torch", "torch")
    values = (value for part in module.modules() for value in vars(part).values())
    computed = {id(value): value.detach().clone() for value in values if torch.is_tensor(value) and not value.is_leaf}
    return copy.deepcopy(module, computed).eval()
