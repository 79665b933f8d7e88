"""What one cell of a table spells: a number, a value that failed to be one, a unit, or the name of a column."""

import re
import unicodedata
from contextlib import suppress
from typing import NamedTuple

import numpy as np

_MEASURE = r"[fpnµμumcdkMG]?(?:m|g|s|l|L|V|A|W|J|K|N|T|Hz|eV|Pa|rad|mol|dB)[²³23]?|deg|degrees?|radians?|°[CF]?|%|min|h"
_UNIT = rf"[(\[].*[)\]]|(?:{_MEASURE})(?:/(?:{_MEASURE}))?|a\.u\."
_NUMBER = r"[+\u2212-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+\u2212-]?\d+)?"
_MISSING = r"(?i:[+-]?(?:nan|inf|infinity)|#?n/a|null|none)|NA|#[A-Z/0]+[!?]|#{3,}|\?"

NUMBER = re.compile(rf"\s*{_NUMBER}\s*")
UNIT = re.compile(rf"\s*(?:{_UNIT}|-)?\s*")
# Also 10%, (3.5), 2 cm and about 0.5, none of which is a word or names a column.
AMOUNT = re.compile(rf"\s*(?:\W*{_NUMBER}(?:[.,\s]\d+)*\W*(?:{_UNIT})?|\w+ -?\d+[.,]\d+|(?i:true|false))\s*")
VALUE = re.compile(rf"{AMOUNT.pattern}|\s*(?:{_MISSING})\s*")
ID = re.compile(r"\s*(|unnamed\W*\d+|(.*[\W_])?id|index|row|sample|name|(?-i:.*[a-z]I[dD]))\s*", re.IGNORECASE)
LABEL_NAMES = ("label", "labels", "class", "target", "y")


def parse_numbers(cells: np.ndarray) -> np.ndarray:
    """The values of an array of text, with NaN for each cell that is no number."""
    words = cells.ravel().tolist()
    with suppress(ValueError):
        if "_" not in "".join(words):  # Python would read 1_2 as 12.
            return np.array(words, float).reshape(cells.shape)
    return np.array(list(map(_number, words))).reshape(cells.shape)


def _number(cell: str) -> float:
    if NUMBER.fullmatch(cell):
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    return {"true": 1.0, "false": 0.0}.get(cell.strip().lower(), np.nan)


class Name(NamedTuple):
    """A column's name without its letter case, spaces and punctuation, and its unit, which may be empty."""

    stem: str
    unit: str

    @classmethod
    def of(cls, heading: str) -> "Name":
        """A unit stands in brackets. That of an angle may also follow the name, as in `phase_deg`."""
        text = unicodedata.normalize("NFKC", heading).casefold().strip()
        parts = re.fullmatch(
            r"(.+?)(?:[(\[](.*)[)\]]|(?:[\W_]+in)?[\W_]*(?<![a-z])(m?rad|radians|deg|degrees|°))", text
        )
        stem, unit = (parts[1], parts[2] or parts[3] or "") if parts else (text, "")
        return cls(re.sub(r"[\W_]", "", stem), unit.replace(" ", ""))
