"""A table written in any dialect reads back as the same values, or is refused."""

import csv
import gzip
import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spinloom import InputError
from spinloom.core.edge_lists import read_edges
from spinloom.xy.data.samples import flat_samples

seeded = settings(max_examples=250, derandomize=True, database=None, deadline=None)

NAMES = ["height (cm)", "width", "Tiefe µ", "x_4"]
WHOLE = st.integers(-3, 12) | st.integers(-5000, 5000)
DECIMAL = st.integers(-(10**7), 10**7).map(lambda number: number / 1000) | st.floats(-1e30, 1e30)
WORDS = st.sampled_from(["cat", "big cat", "a, b", "x; y", 'say "no"', "café", "A-17", "two\nlines"])
FAULTS = st.sampled_from(["NA", "n/a", "nan", "-inf", "#DIV/0!", "10%", "(2.5)", "1.5x", "1,234.5", "~0.5", "?"])


@dataclass
class Dialect:
    separator: str
    decimal_mark: str
    padding: str
    quoting: int
    line_end: str
    encoding: str
    title: str
    gap: str | None
    trailing_separator: bool
    suffix: str

    @property
    def is_plain(self):
        """Whether nothing about it can be taken in two ways."""
        return self.decimal_mark == "." and self.encoding.startswith("utf-8") and self.separator != " "

    def write(self, folder, rows):
        lines = [self._line(row) for row in rows]
        if self.gap is not None:
            lines.insert(len(lines) // 2, self.gap)
        content = self.line_end.join([*self.title.splitlines(), *lines]).encode(self.encoding)
        path = folder / f"table{self.suffix}"
        path.write_bytes(gzip.compress(content) if self.suffix.endswith(".gz") else content)
        return path

    def _line(self, row):
        cells = [cell if isinstance(cell, str) else repr(cell).replace(".", self.decimal_mark) for cell in row]
        return (self.separator + self.padding).join([*map(self._quoted, cells), *[""] * self.trailing_separator])

    def _quoted(self, cell):
        text = io.StringIO()
        csv.writer(text, delimiter=self.separator, quoting=self.quoting).writerow([cell])
        return text.getvalue().removesuffix("\r\n")


DIALECTS = st.builds(
    Dialect,
    separator=st.sampled_from(",;\t| "),
    decimal_mark=st.sampled_from(".,"),
    padding=st.sampled_from(["", " "]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8", "utf-8-sig", "utf-8-sig", "cp1252", "utf-16"]),
    title=st.sampled_from(["", "Measurements\n\n", "# gain 2.5, run 3\n"]),
    gap=st.sampled_from([None, "", "  ", "# pause, 5 min"]),
    trailing_separator=st.booleans(),
    suffix=st.sampled_from([".csv", ".CSV", ".txt", ".csv.gz"]),
)


@st.composite
def tables(draw):
    width = draw(st.integers(1, len(NAMES)))
    numbers = draw(st.sampled_from([WHOLE, DECIMAL, WHOLE | DECIMAL]))
    return draw(st.lists(st.lists(numbers, min_size=width, max_size=width), min_size=2, max_size=5))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("dialects")


def read_or_none(path, width, names=()):
    try:
        return flat_samples(path, (width,), names).tolist()
    except InputError:
        return None


@seeded
@given(rows=tables(), dialect=DIALECTS, copies=st.sampled_from([1] * 9 + [600]))
def test_bare_numbers(folder, rows, dialect, copies):
    rows = rows * copies
    found = read_or_none(dialect.write(folder, rows), len(rows[0]))
    may_be_header = rows[0] == list(range(len(rows[0])))
    may_be_one_column = len(rows[0]) == 2 and dialect.title
    assert found == rows or (found is None and (may_be_header or may_be_one_column or not dialect.is_plain))


@seeded
@given(rows=tables(), dialect=DIALECTS, data=st.data())
def test_named_features_among_other_columns(folder, rows, dialect, data):
    names = NAMES[: len(rows[0])]
    columns = dict(zip(names, zip(*rows, strict=True), strict=True))
    for name, cells in (("id", WHOLE | WORDS), ("kind", WORDS), ("extra", DECIMAL)):
        if data.draw(st.booleans()):
            columns[name] = [data.draw(cells) for _ in rows]
    order = data.draw(st.permutations(list(columns)))
    path = dialect.write(folder, [order, *zip(*map(columns.get, order), strict=True)])
    found = read_or_none(path, len(names), names)
    assert found == rows or (found is None and not dialect.is_plain)


@seeded
@given(rows=tables(), dialect=DIALECTS, has_header=st.booleans(), fault=FAULTS, data=st.data())
def test_a_spoilt_cell_is_refused_wherever_it_stands(folder, rows, dialect, has_header, fault, data):
    width = len(rows[0])
    data.draw(st.sampled_from(rows))[data.draw(st.integers(0, width - 1))] = fault
    assert read_or_none(dialect.write(folder, [NAMES[:width]] * has_header + rows), width) is None


@seeded
@given(
    rows=tables(),
    named=st.booleans(),
    index=st.booleans(),
    separator=st.sampled_from(",;\t"),
    decimal_mark=st.sampled_from(".,"),
)
def test_what_pandas_writes(folder, rows, named, index, separator, decimal_mark):
    frame = pd.DataFrame(rows, columns=NAMES[: len(rows[0])] if named else None)
    frame.to_csv(folder / "frame.csv", index=index, sep=separator, decimal=decimal_mark)
    found = read_or_none(folder / "frame.csv", len(rows[0]))
    assert found == rows or (found is None and (decimal_mark == "," or not (named or index)))


@seeded
@given(
    edges=st.lists(st.tuples(st.integers(0, 5), st.integers(6, 1500), DECIMAL), min_size=1, max_size=5),
    dialect=DIALECTS,
    order=st.none() | st.permutations(["source", "target", "weight", "id"]),
)
def test_edge_lists(folder, edges, dialect, order):
    named = [dict(zip(("id", "source", "target", "weight"), (7, *edge), strict=True)) for edge in edges]
    rows = edges if order is None else [order, *([edge[name] for name in order] for edge in named)]
    try:
        assert read_edges(dialect.write(folder, rows)).tolist() == list(map(list, edges))
    except InputError:
        assert not dialect.is_plain


@pytest.mark.parametrize(
    ("last", "message"), [("1,2", "line 2002; found 2"), ("1,nan,3", "line 2002, column 2"), ("1,2,3,4", "found 4")]
)
def test_a_fault_at_the_end_of_a_long_table_is_found(tmp_path, last, message):
    np.savetxt(tmp_path / "long.csv", np.ones((2000, 3)), delimiter=",", header="a,b,c", footer=last, comments="")
    with pytest.raises(InputError, match=message):
        flat_samples(tmp_path / "long.csv", (3,))
