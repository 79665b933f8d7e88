import numpy as np
import pandas as pd
import pytest

from spinloom import InputError, nqs
from spinloom.core.edge_lists import read_edges


@pytest.fixture
def read(tmp_path):
    def from_text(text):
        (tmp_path / "edges.csv").write_text(text)
        return read_edges(tmp_path / "edges.csv").tolist()

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        "0,1,3\n1,2,2\n",
        "0, 1, 3\n1, 2, 2\n",
        "# a weighted chain\n0 1 3\n1 2 2\n",
        "i,j,J\n0,1,3\n1,2,2\n",
        "I,J,K\n0,1,3\n1,2,2\n",
        "J,i,j\n3,0,1\n2,1,2\n",
        "J (meV);From;To\n3;0;1\n2;1;2\n",
        "Source,Target,Id,Weight\n0,1,0,3\n1,2,1,2\n",
        "Bond no,a,b,t\n1,0,1,3\n2,1,2,2\n",
    ],
)
def test_named_columns_may_stand_anywhere(read, text):
    assert read(text) == [[0, 1, 3], [1, 2, 2]]


@pytest.mark.parametrize(
    "text",
    [
        "0,1\n1,2\n",
        "id,source,target\n1,0,1\n2,1,2\n",
        "i,J\n0,1\n1,2\n",
        "Unnamed: 0,source,target\n0,0,1\n1,1,2\n",
        ",0,1\n0,0,1\n1,1,2\n",
        "target,source\n1,0\n2,1\n",
        "Bonds\n0,1\n1,2\n",
        "# open chain\n0 1\n1 2\n",
    ],
)
def test_weights_are_optional(read, text):
    assert read(text) == [[0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0,1\n1,0\n1,2\n2,1\n", "both directions"),
        ("site,weight\n0,1\n1,2\n", "two columns"),
        ("source,target,type\n0,1,1\n1,2,2\n", "delete any other column"),
        ("0,1\n0,1\n1,2\n2,0\n", "numbers the columns"),
        ("0,1\n1,2\n2,3\n3,1\n", "numbers the columns"),
        ("0,1\n0,2\n2,1\n1,3\n3,0\n", "numbers the columns"),
        ("0 1\n1 2\n2 0\n0 1\n", "numbers the columns"),
        ("0,1,2\n0,2,2\n1,2,2\n", "numbers the columns"),
        ("0,1,2\n0,2,1\n1,2,-1\n", "numbers the columns"),
        ("0,1,2\n0,2,1.0\n1,2,0.5\n", "numbers the columns"),
    ],
)
def test_ambiguous_lists_are_refused(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("name", ["chain:7", "square:3x4", "triangular:3x3", "honeycomb:3x3"])
def test_a_lattice_needs_no_header_and_takes_none_for_an_edge(read, name, periodic):
    edges = np.unique(np.sort(nqs.Lattice.parse(name, periodic=periodic).edges), axis=0)
    assert read(pd.DataFrame(edges).to_csv(index=False, header=False)) == edges.tolist()
    with pytest.raises(InputError, match="numbers the columns"):
        read(pd.DataFrame(edges).to_csv(index=False))


def test_the_header_of_pandas_is_no_edge_of_a_random_graph(read):
    random = np.random.default_rng(0)
    for _ in range(50):
        edges = np.argwhere(np.triu(random.random((16, 16)) < 0.3, 1)) + random.integers(2)
        assert read(pd.DataFrame(edges).to_csv(index=False, header=False, sep=" ")) == edges.tolist()
        with pytest.raises(InputError, match="numbers the columns"):
            read(pd.DataFrame(edges).to_csv(index=False))
