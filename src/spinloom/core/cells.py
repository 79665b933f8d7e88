"""What one cell of a table spells: a number, a value that failed to be one, a unit, or the name of a column."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np

_MEASURE = r"[fpnµμumcdkMG]?(?:m|g|s|l|L|V|A|W|J|K|N|T|Hz|eV|Pa|rad|mol|dB)[²³23]?|deg|degrees?|radians?|°[CF]?|%|min|h"
_MISSING = r"(?i:[+-]?(?:nan|inf|infinity)|#?n/a|null|none)|NA|#[A-Z/0]+[!?]|#{3,}|\?"
# A unit stands in brackets. That of an angle may also follow the name, as in phase_deg.
_NAME_AND_UNIT = re.compile(r"(.+?)(?:[(\[](.*)[)\]]|(?:[\W_]+in)?[\W_]*(?<![a-z])(m?rad|radians|deg|degrees|°))")

NUMBER = re.compile(r"[+\u2212-]?(?:\d+(?:\.\d*|,\d+)?|[.,]\d+)(?:[eE][+\u2212-]?\d+)?")
UNIT = re.compile(rf"[(\[].*[)\]]|(?:{_MEASURE})(?:/(?:{_MEASURE}))?|a\.u\.|-?")
# Also 10%, (3.5), 2 cm, 0.5x and about 0.5, none of which is a word or names a column.
AMOUNT = re.compile(rf"\W*{NUMBER.pattern}([.,'\s]\d+)*\W*({UNIT.pattern})|(\w+ )?\W?\d+[.,．]\d+\S*|(?i:true|false)")
VALUE = re.compile(rf"{AMOUNT.pattern}|{_MISSING}")
ID = re.compile(r"unnamed[\W\d]+|(.*[\W_])?id|index|row|sample|name|(?-i:.*[a-z]I[dD])", re.IGNORECASE)
NOTES = re.compile(r"(note|comment|remark|description)s?", re.IGNORECASE)
LABEL_NAMES = ("label", "labels", "class", "target")


def parse_numbers(cells: np.ndarray) -> np.ndarray:
    """The values of an array of text, with NaN for each cell that is no number."""
    return np.fromiter(map(_number, cells.flat), float).reshape(cells.shape)


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-").replace("_", " "))  # Python reads 1_2 as 12.
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(cell.lower(), np.nan)


class Name(NamedTuple):
    """A column's name without its letter case, spaces and punctuation, and its unit, which may be empty."""

    stem: str
    unit: str

    @classmethod
    def of(cls, heading: str) -> "Name":
        text = unicodedata.normalize("NFKC", heading).casefold().strip()
        parts = _NAME_AND_UNIT.fullmatch(text)
        stem, unit = (parts[1], parts[2] or parts[3] or "") if parts else (text, "")
        return cls(re.sub(r"[\W_]", "", stem), unit.replace(" ", ""))
