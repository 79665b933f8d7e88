"""Operators as text: one term a line, or as OpenFermion prints them."""

import os
import re

import numpy as np

from spinloom.core.containers import read_text
from spinloom.core.errors import InputError, whole_number
from spinloom.core.files import PathLike
from spinloom.nqs.system.lattice import MOST_SITES
from spinloom.nqs.system.operators import LETTERS, MOST_FACTORS, Operator

MOST_LINES = 2**22  # Twice the pairs of 2,048 sites.

# A coefficient, then the matrices, which OpenFermion puts in brackets, and then its plus sign.
_TERM = re.compile(
    r"(?P<coefficient>[^XYZ\[]*?)[\s*]*\[?(?P<string>(?:[\s*]*[XYZ]_?\d{1,99})*)\s*\]?\s*\+?", re.IGNORECASE
)
_MATRIX = re.compile(r"([XYZ])_?(\d+)", re.IGNORECASE)
_EXAMPLE = "a coefficient and then Pauli matrices, as in `-0.5 X0 Y3 Z4`"


def read_terms(path: PathLike) -> Operator:
    """Read a text file of terms."""
    return parse_terms(read_text(path), os.fspath(path))


def parse_terms(text: str, source: str) -> Operator:
    """Blank lines and comments after # are skipped. `source` names the text in errors."""
    whole_number(f"the number of lines in {source}", text.count("\n"), 0, MOST_LINES)
    numbered = enumerate((line.partition("#")[0].strip() for line in text.splitlines()), 1)
    lines = [(line, number) for number, line in numbered if line]
    if lines and lines[0][0] == "QubitOperator:":  # OpenFermion's own files begin so.
        del lines[0]
    if not lines:
        raise InputError(f"Expected lines with {_EXAMPLE} in {source}; found none.")
    longest = max((line for line, _ in lines), key=len)
    _check_size(len(lines), len(_MATRIX.findall(longest)))
    strings, coefficients = zip(*(_term(line, f"line {number} of {source}") for line, number in lines), strict=True)
    return from_strings(list(strings), list(coefficients))


def _check_size(terms: int, longest: int) -> None:
    whole_number("the number of terms, times the length of the longest,", terms * longest, 0, MOST_FACTORS)


def from_strings(strings: list[list[int]], coefficients: list[complex]) -> Operator:
    """The operator of strings of any lengths, each a list of 4 · site + letter."""
    longest = max(map(len, strings), default=0)
    _check_size(len(strings), longest)
    factors = np.zeros((len(strings), longest), int)
    for row, string in zip(factors, strings, strict=True):
        row[: len(string)] = string
    return Operator.from_factors(factors, coefficients)


def _term(line: str, where: str) -> tuple[list[int], complex]:
    refusal = InputError(f"Expected {_EXAMPLE}, on {where}; got {line[:80]!r}.")
    parts = _TERM.fullmatch(" ".join(line.replace("−", "-").split()))
    if not parts or re.search(r"(?<![\d.])[jJ]|_", parts["coefficient"]):  # Python would read J as i, and 1_2 as 12.
        raise refusal
    number = re.sub(r"\s*([-+])\s*", r"\1", parts["coefficient"])
    matrices = _MATRIX.findall(parts["string"].upper())
    try:
        coefficient = complex(number + "1" if matrices and number in ("", "+", "-") else number)
    except ValueError as error:
        raise refusal from error
    if not np.isfinite(coefficient):
        raise InputError(f"Expected a finite coefficient on {where}; got {number}.")
    sites = [whole_number(f"each site on {where}", int(site), 0, MOST_SITES - 1) for _, site in matrices]
    if len(set(sites)) < len(sites):
        raise InputError(f"Expected each site once in a term, on {where}; got {line[:80]!r}.")
    return [4 * site + LETTERS[letter] for site, (letter, _) in zip(sites, matrices, strict=True)], coefficient
