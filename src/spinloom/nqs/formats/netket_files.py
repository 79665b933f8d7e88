"""The parameter files of NetKet's `RBM` and `RBMSymm`, read and written without NetKet.

A file is a MessagePack map, as Flax writes it, in which each array is an extension holding [shape, type, bytes].
It records no lattice, symmetry, sector or sign rotation.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from spinloom.core.errors import InputError
from spinloom.nqs.formats.netket_conventions import Convention, default_sign_sites
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.wavefunctions.rbm.machine import RBM

_ARRAY = 1


def read_parameters(source: Path) -> dict[str, np.ndarray]:
    """The kernel as W, and any biases a and b, from saved parameters, variables or a whole variational state."""
    expected = f"Expected the parameters of NetKet's RBM or RBMSymm in {source}"
    try:
        tree = msgpack.unpackb(source.read_bytes(), ext_hook=_unpack_array)
        for wrapper in ("variables", "params"):
            tree = tree.get(wrapper, tree)
        layer = tree.get("Dense", {})
        foreign = sorted((tree.keys() - {"Dense", "visible_bias"}) | (layer.keys() - {"kernel", "bias"}))
        found = {"W": layer.get("kernel"), "b": layer.get("bias"), "a": tree.get("visible_bias")}
        arrays = {name: np.asarray(values) for name, values in found.items() if values is not None}
    except (ValueError, TypeError, AttributeError, msgpack.UnpackException) as error:
        raise InputError(f"{expected}; the file is damaged or of another kind.") from error
    if foreign or "W" not in arrays:
        raise InputError(
            f"{expected}; found those of another model: {', '.join(map(repr, foreign[:5])) or 'no kernel'}."
        )
    return arrays


def pack(rbm: RBM, hamiltonian: Hamiltonian, convention: Convention) -> tuple[bytes, str]:
    """The file for NetKet's default operator of this model, and the NetKet model that loads it.

    A sign that this operator does not apply goes into the visible bias, as s = -i e^(iπs/2).
    """
    folded = rbm.sign_sites ^ default_sign_sites(hamiltonian)
    if folded.any() and not (folded.all() and rbm.magnetisation is not None):
        a = rbm.a + 0.5j * np.pi * folded
        rbm = replace(rbm, a=a, b=rbm.b.astype(complex), weights=rbm.weights.astype(complex))
    if rbm.translation and (rbm.a == rbm.a[0]).all():
        arrays = {"W": rbm.weights.reshape(-1, 1, rbm.visible), "a": rbm.a[:1], "b": rbm.b[:: rbm.visible]}
        model = "RBMSymm(graph.translation_group(), "
    else:
        arrays = {"W": rbm.W, "a": rbm.a, "b": rbm.b}
        model = "RBM("
    arrays = convention.from_z(arrays)
    parameters = {"Dense": {"kernel": arrays["W"], "bias": arrays["b"]}, "visible_bias": arrays["a"]}
    packed = msgpack.packb({"params": parameters}, default=_pack_array)
    # NetKet truncates alpha · N, so a fraction gets a margin.
    alpha = rbm.hidden // rbm.visible if rbm.hidden % rbm.visible == 0 else f"{rbm.hidden + 0.5} / {rbm.visible}"
    return packed, f"nk.models.{model}alpha={alpha}, param_dtype={'complex' if rbm.is_complex else 'float'})"


def _unpack_array(code: int, data: bytes) -> Any:
    if code != _ARRAY:
        return None
    shape, dtype, buffer = msgpack.unpackb(data)
    # A saved sampler may hold types that NumPy lacks; parameters never do.
    return np.frombuffer(buffer, dtype).reshape(shape) if dtype in np.sctypeDict else None


def _pack_array(array: np.ndarray) -> Any:
    return msgpack.ExtType(_ARRAY, msgpack.packb((array.shape, array.dtype.name, array.tobytes())))
