import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

from spinloom import InputError
from spinloom.core.tables import read_array, read_table, write_array

VALUES = np.array([[0.5, -1.25, 3.0], [1000.5, 0.0625, -7.0]])


def saved(tmp_path, content, name="data.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1.25,3\n1000.5,0.0625,-7",
        "Run 3 of 5\n0.5 -1.25 3\n1000.5 0.0625 -7",
        "a b c\n(cm) (s) -\n0.5 -1.25 3\n1000.5 0.0625 -7",
        "\ufeffa,b,c\r\n0.5,-1.25,3\r\n\r\n1000.5,0.0625,-7\r\n,,\r\n",
        "Run 3, as measured\n\na;b;c\n0,5;-1,25;3\n1000,5;6,25E-02;-7\n",
        "a,b,c,Notes\n0.5,-1.25,3,checked\n1000.5,0.0625,-7,\n",
        "Title;;\n0,5;-1,25;3;\n1000,5;0,0625;-7;\n",
        "a\tb\tc\n0,5\t-1,25\t3\n1000,5\t0,0625\t\u22127\n",
        '"0,5","-1,25",3\n"1000,5","0,0625",-7\n',
        "# a b c\n  0.5  -1.25  3 \n# pause\n1000.5 0.0625 -7\n",
        ",a,b,c\n,0.5, -1.25, 3\n,a,b,c\n,1000.5, 0.0625, -7\n",
        "a,\xb5,c\n0.5,-1.25,3\n1000.5,0.0625,-7".encode("latin-1"),
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    np.testing.assert_array_equal(read_array(saved(tmp_path, text)), VALUES)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("columns", [None, list("abc")])
def test_pandas_labels_are_not_data(tmp_path, index, columns):
    pd.DataFrame(VALUES, columns=columns).to_csv(tmp_path / "x.csv", index=index)
    np.testing.assert_array_equal(read_array(tmp_path / "x.csv"), VALUES)


def test_a_first_bond_is_not_a_header(tmp_path):
    table = read_table(saved(tmp_path, "0,1,2\n1,2,0.5\n"), categories=True)
    assert table.values.tolist() == [[0, 1, 2], [1, 2, 0.5]]


def test_ids_features_and_text_are_told_apart(tmp_path):
    table = read_table(saved(tmp_path, "Sample ID;b (cm);kind;a;wet\n007;1,5;big cat;2;True\n1_2;2,5;dog;3;False\n"))
    assert table.ids() == {"Sample ID": ["007", "1_2"]}
    assert table.numbers(table.features()).tolist() == [[1.5, 2, 1], [2.5, 3, 0]]
    assert table.require("A", "b") == [3, 1]
    assert table.text(table.index("Kind")) == ["big cat", "dog"]
    assert read_table(saved(tmp_path, 'id,a\n"two\nlines",1\n')).ids() == {"id": ["two\nlines"]}
    with pytest.raises(InputError, match=r"named 'b \(mm\)' .* found 'b \(cm\)'"):
        table.require("b (mm)")
    with pytest.raises(InputError, match="line 3, column 1; found '1_2'"):
        table.numbers([0])


@pytest.mark.parametrize("name", ["x.xlsx", "x.xlsx:Sheet1", "x.csv.gz", "x.mat", "x.h5", "x.h5:values"])
def test_other_programs_formats_are_read(tmp_path, name):
    frame = pd.DataFrame(VALUES, columns=list("abc"))
    frame.to_excel(tmp_path / "x.xlsx", startrow=2)
    frame.to_csv(tmp_path / "x.csv.gz")
    scipy.io.savemat(tmp_path / "x.mat", {"values": VALUES})
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["values"] = VALUES
    np.testing.assert_array_equal(read_array(tmp_path / name), VALUES)
    with pytest.raises(InputError, match="damaged"):
        read_array(saved(tmp_path, b"junk", name.partition(":")[0]))


@pytest.mark.parametrize(
    ("text", "columns", "values"),
    [
        ("x\n1,5\n-0,25\n3\n", None, [[1.5], [-0.25], [3]]),
        ("Run 1.2\nx\n1,5\n", 1, [[1.5]]),
        ("# T 0.5\n1,5\n", 1, [[1.5]]),
        ("1,5\n2,25\n", 1, [[1.5], [2.25]]),
        ("Run 3, as measured\r\nx (mm)\r\n1,5\r\n3\r\n2,5E-1\r\n", 1, [[1.5], [3], [0.25]]),
        ("1,5\n2,25\n", 2, [[1, 5], [2, 25]]),
        ("x\n1,5\n2,25\n", 2, [[1.5], [2.25]]),
        ("a,b\n1,5\n2,25\n", 1, [[1, 5], [2, 25]]),
        ("a,b\n1,5\n2,25\n", None, [[1, 5], [2, 25]]),
        ("1,5 2,5\n3,5 4\n", None, [[1.5, 2.5], [3.5, 4]]),
    ],
)
def test_one_column_of_decimal_commas_is_told_from_two_columns(tmp_path, text, columns, values):
    assert read_array(saved(tmp_path, text), columns).tolist() == values


def test_decimal_commas_that_nothing_settles_are_refused(tmp_path):
    with pytest.raises(InputError, match="one column of decimal commas or two"):
        read_array(saved(tmp_path, "1,5\n2,25\n"))


def test_columns_are_found_in_any_spelling(tmp_path):
    table = read_table(saved(tmp_path, "Bonds\n Site_A ,PHASE (rad)\n-,rad\n1,0.5\n"))
    assert table.column("site a") == [1]
    assert table.column("angle", "phase") == [0.5]
    assert table.column("weight") is None
    assert table.place(0).endswith("line 4")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("# a,b\n", "found none"),
        ("a,b\n", "line 1, column 1; found 'a'"),
        ("0.1,NA,\n1,2,3\n", "line 1, column 2; found 'NA'"),
        ("10%,20%,30%\n0.1,0.2,0.3\n", "line 1, column 1; found '10%'"),
        ("0,1,2\n5,3,1\n", "numbers the columns or is data"),
        ("0\n0.5\n1.5\n", "numbers the columns or is data"),
        ('a,b,Notes\n1,2,"open\n3,4,\n', "quotes in pairs"),
        ("id,a\nx,1\ny,2\nTotal,3\n", "line 4 holds totals"),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-16"),
        ("id,a\nx,\ny,2\n", "line 2"),
        ("a,b\nx,1,2\n3,4\n", "Expected 3 values"),
        ("x\n-\n1.5\n", "line 2"),
        ("1,2\n3\n4,5\n", "line 2; found 1"),
        ("1,2\n3,4,5\n4,5\n", "line 2; found 3"),
        ("1,x\n3,4\n", "line 1, column 2; found 'x'"),
        ("x\nn/a\n1.5\n2.5\n", "line 2, column 1; found 'n/a'"),
        ("#DIV/0!\n1.5\n2.5\n", "line 1, column 1; found '#DIV/0!'"),
        ("about 0.5\n1.5\n2.5\n", "line 1, column 1; found 'about 0.5'"),
        ('x\r\n1.5\r\n""\r\n2.5\r\n', "line 3"),
        ("a,b\nNA,NA\n1.5,2.5\n", "line 2, column 1; found 'NA'"),
        ("1,2\n#N/A,4\n", "line 2, column 1"),
        ("a,b\n1,\n3,4\n", "line 2, column 2; found an empty cell"),
        ("a,b,c\n1,2,\n3,4,\n", "line 2, column 3; found an empty cell"),
        ("1,2\n\nNaN,4\n", "line 3, column 1; found 'NaN'"),
        ("1\t1,234\n2\t5\n", "decimals or thousands"),
        ("0,1,2,3\n4,5,6,7\n", "numbers the columns or is data"),
        (b"PK\x03\x04\x00\x00", "binary"),
    ],
)
def test_bad_text_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_array(saved(tmp_path, content), 2)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}]), "pickled"),
        (np.array([1j]), "real numbers"),
        (np.zeros((0, 3)), "rows of real numbers"),
        (np.array([[1.0], [np.inf]]), "row 1, column 1; found 'inf'"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, array, message):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(InputError, match=message):
        read_array(tmp_path / "x.npy")


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_truncated_files_are_refused(tmp_path, name):
    write_array(tmp_path / name, VALUES)
    with pytest.raises(InputError, match="damaged"):
        read_array(saved(tmp_path, (tmp_path / name).read_bytes()[:-9], name))


def test_one_array_is_picked_from_several(tmp_path):
    np.savez(tmp_path / "a.npz", X=VALUES, y=[1, 2])
    np.savez(tmp_path / "b.npz", train=VALUES, test=-VALUES)
    np.testing.assert_array_equal(read_array(tmp_path / "a.npz"), VALUES)
    np.testing.assert_array_equal(read_array(f"{tmp_path}/b.npz:Test"), -VALUES)
    with pytest.raises(InputError, match="found train, test"):
        read_array(tmp_path / "b.npz")


@pytest.mark.parametrize("name", ["y.npy", "y.NPZ", "y.csv", "y.tsv"])
def test_round_trip_is_exact(tmp_path, name):
    values = np.random.default_rng(0).normal(size=(5, 3))
    write_array(tmp_path / name, values)
    np.testing.assert_array_equal(read_array(tmp_path / name), values)


def test_names_stay_text(tmp_path):
    write_array(tmp_path / "y.csv", VALUES, ["=cmd()", "b", "c"])
    assert (tmp_path / "y.csv").read_text().startswith("'=cmd(),b,c\n")
