"""Operators of NetKet, Qiskit and OpenFermion, read through their public attributes without importing them."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from spinloom.core.errors import InputError
from spinloom.nqs.system.operators import LETTERS, Operator, as_factor
from spinloom.nqs.system.term_files import from_strings, read_terms


def converted(operator: Any) -> Operator:
    """An `Operator` from one of ours, from the path of a file of terms, or from another library's."""
    if isinstance(operator, Operator):
        return operator
    if isinstance(operator, str | os.PathLike):
        return read_terms(operator)
    if hasattr(operator, "hilbert"):
        return _from_netket(operator)
    if hasattr(operator, "paulis") and hasattr(operator, "to_list"):  # Qiskit writes qubit 0 last.
        return _from_terms((enumerate(label[::-1]), value) for label, value in operator.to_list())
    if isinstance(getattr(operator, "terms", None), dict):
        return _from_terms(operator.terms.items())
    raise InputError(
        "Expected an Operator, a file of terms, a NetKet operator, Qiskit's SparsePauliOp or OpenFermion's "
        f"QubitOperator; got {type(operator).__name__}."
    )


def declared_sites(operator: Any) -> int:
    """The sites of another library's operator, which may be more than it acts on. 0 where it does not say."""
    return int(operator.hilbert.size if hasattr(operator, "hilbert") else getattr(operator, "num_qubits", 0))


def _from_netket(operator: Any) -> Operator:
    if set(operator.hilbert.shape) != {2} or "Fermion" in type(operator.hilbert).__name__:
        raise InputError(f"Expected a NetKet operator on spins ½ or qubits; got one on {operator.hilbert}.")
    if hasattr(operator, "to_local_operator"):
        operator = operator.to_local_operator()
    if hasattr(operator, "to_pauli_strings"):
        operator = operator.to_pauli_strings()
    if not hasattr(operator, "weights"):
        raise InputError(f"Expected a NetKet operator that has Pauli strings; got {type(operator).__name__}.")
    return _from_terms(zip(map(enumerate, map(str, operator.operators)), np.asarray(operator.weights), strict=True))


def _from_terms(terms: Iterable[tuple[Iterable[tuple[int, str]], Any]]) -> Operator:
    strings = []
    coefficients = []
    for matrices, coefficient in terms:
        try:
            strings.append([as_factor(site, LETTERS[letter]) for site, letter in matrices if letter != "I"])
            coefficients.append(complex(coefficient))
        except (KeyError, TypeError) as error:
            raise InputError(
                "Expected Pauli matrices with numbers for coefficients. Map fermions to qubits, and bind any "
                "parameters, first."
            ) from error
    return from_strings(strings, coefficients)
