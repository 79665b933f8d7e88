"""Coordinates and terms as people save them."""

import pytest

from spinloom import InputError
from spinloom.nqs.system.coordinate_files import read_coordinates
from spinloom.nqs.system.term_files import read_terms


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "file.txt").write_bytes(text.encode())
        return tmp_path / "file.txt"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "0.5,2\n1.5,3\n",
        "\ufeffY (µm);X (µm);Site\r\n3;1,5;2\r\n2;0,5;1\r\n",
        "# site x y\n0 0.5 2\n1 1.5 3\n",
        "# two atoms\n0.5 2\n1.5 3\n",
        "x,y,sublattice\n0.5,2,0\n1.5,3,1\n",
    ],
)
def test_coordinates_go_by_name(saved, text):
    assert read_coordinates(saved(text)).tolist() == [[0.5, 2], [1.5, 3]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y_pos\n0.5,2\n1.5,3\n", "headed x, y and z"),
        ("x (nm),y (um)\n0.5,2\n1.5,3\n", "one unit"),
        ("0,0.5,2\n1,1.5,3\n", "x or numbers the sites"),
    ],
)
def test_unclear_coordinates_are_refused(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        read_coordinates(saved(text))


def test_terms_survive_windows_and_typography(saved):
    assert str(read_terms(saved("\ufeff# model\r\n\r\n\u22120.5\tx0\u00a0Y3  \r\n"))) == "-0.5 X0 Y3"


@pytest.mark.parametrize("line", ["-J Z0 Z1", "0,5 X0", "1_2 X0", "0.5 X0 + 2 Z1"])
def test_an_unclear_term_is_refused_with_its_line(saved, line):
    with pytest.raises(InputError, match="line 2"):
        read_terms(saved(f"1 X0\n{line}\n"))
