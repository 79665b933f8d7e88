"""Which column of a user's table is a feature, a label or a phase."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx_models import perceptron

from spinloom import InputError, xy
from spinloom.xy.data.inputs import side_by_side
from spinloom.xy.data.labels import class_numbers, true_scores
from spinloom.xy.data.samples import flat_samples
from spinloom.xy.laboratory.phases import read_phases
from spinloom.xy.task import TaskKind
from spinloom.xy.training.examples import read_examples

NAMES = ("height (cm)", "width", "depth")
MODEL = perceptron([3, 4, 2])
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=NAMES)


@pytest.fixture(scope="module")
def graph():
    return xy.compile(MODEL, FRAME).graph


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return tmp_path / "table.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "width (cm),depth (cm),Height\n2,3,1\n",
        "id,kind,depth,extra,width,HEIGHT [cm]\nx1,cat,3,,2,1\n",
        "depth;width;height\n-;-;cm\n3;2;1\n",
        "# depth width height (cm)\n3 2 1\n",
        "# my first sample\n1 2 3\n",
        ",0,1,2\n0,1,2,3\n",
    ],
)
def test_features_go_by_name(saved, text):
    assert flat_samples(saved(text), (3,), NAMES).tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("header", ["a,b,c", "height,width,length", "height (mm),width,depth", "height,,depth"])
def test_other_names_and_units_are_refused(saved, header):
    with pytest.raises(InputError, match="one column named"):
        flat_samples(saved(f"{header}\n1,2,3\n"), (3,), NAMES)


def test_a_graph_without_names_takes_all_but_ids_and_text_in_order(saved):
    assert flat_samples(saved("id,b,kind,a\n7,1,cat,2\n"), (2,)).tolist() == [[1, 2]]
    assert flat_samples(saved("a,label,b\n1,0,2\n"), (2,)).tolist() == [[1, 2]]
    for text, inputs in (("id,b,a\n7,1,2\n8,1,2\n", 3), ("x\n1,5\n2,25\n", 2)):
        with pytest.raises(InputError, match="Expected samples shaped"):
            flat_samples(saved(text), (inputs,))


def test_ids_go_to_the_outputs(cli):
    onnx.save(MODEL, "net.onnx")
    table = FRAME.assign(id=[f"{row:03}" for row in range(39)] + ["=cmd()"], kind="cat")
    table.to_csv("train.csv", index=False)
    table.iloc[:, ::-1].to_csv("new.csv", index=False)
    assert cli("xy compile net.onnx --data train.csv --out graph.npz").status == 0
    assert cli("xy run graph.npz new.csv --out y.csv --labels labels.csv").status == 0
    outputs = pd.read_csv("y.csv", dtype={"id": str}, index_col="id")
    assert outputs.index.tolist() == [*table["id"][:39], "'=cmd()"]
    np.testing.assert_allclose(outputs, xy.run("graph.npz", FRAME.to_numpy()).outputs)
    assert Path("labels.csv").read_text().startswith("id,label\n000,")


@pytest.mark.parametrize(
    "text",
    [
        "x,y,label\n1,1,0\n0,0,1\n0,0,1\n",
        "id,label\n5,0\n6,1\n7,1\n",
        "label,id\n0,5\n1,6\n1,7\n",
        "y\n0\n1\n1\n",
        "0\n1\n1\n",
        "1,0\n0,1\n0,1\n",
    ],
)
def test_labels_come_from_their_column(saved, graph, text):
    assert class_numbers(saved(text), graph, 3).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    "text", ["y,species\n1,cat\n0,Dog\n0,dog\n", "id,dog,cat\n1,0,1\n2,1,0\n3,1,0\n", "species\ncat\ndog\ndog\n"]
)
def test_named_classes_are_found_by_their_names(saved, graph, text):
    assert class_numbers(saved(text), replace(graph, classes=("cat", "dog")), 3).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n7,dog\n5,cat\n6,dog\n9,cat\n",
        "Animals\nlabel;ID\ndog;7\ncat;5\ndog;6\n",
        "sample,dog,cat\n6,1,0\n7,1,0\n5,0,1\n",
        ",id,species\n0,6,dog\n1,5,cat\n2,7,dog\n",
        "row,label\n0,cat\n1,dog\n2,dog\n",
    ],
)
def test_labels_go_to_the_samples_with_their_ids(saved, graph, text):
    ids = {"": ["0", "1", "2"], "id": ["5", "6", "7"]}
    assert class_numbers(saved(text), replace(graph, classes=("cat", "dog")), 3, ids).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,label\n5,0\n6,1\n8,1\n", "a row with the id '7'"),
        ("id,label\n5,0\n6,1\n6,1\n", "'6' comes twice"),
        (",label\n2,0\n0,1\n1,1\n", "in order or by their numbers"),
    ],
)
def test_ids_that_do_not_pair_the_rows_are_refused(saved, graph, text, cause):
    with pytest.raises(InputError, match=cause):
        class_numbers(saved(text), graph, 3, {"": ["0", "1", "2"], "id": ["5", "6", "7"]})


def test_every_second_table_is_paired_by_id(saved, graph):
    table = FRAME.assign(id=[f"s{row}" for row in range(40)])
    answers = table[["id"]].assign(kind=np.where(FRAME["width"] > 0, "cat", "dog"))
    examples = read_examples(table, saved(answers[::-1].to_csv(index=False)), None)
    assert examples.answers.tolist() == (FRAME["width"] <= 0).tolist()

    labels = table[["id"]].assign(label=xy.run(graph, FRAME).labels)[::-1]
    assert xy.tolerance(graph, table, noise=0, labels=labels, repeats=2).dataset["accuracy"] == 1

    phases = pd.DataFrame(xy.spin_states(graph, FRAME).phase).add_prefix("spin ").assign(id=table["id"])
    assert not xy.decode(graph, phases[::-1], samples=table).doubts

    joined = side_by_side((table[["id", "width"]], table[["id", "depth"]][::-1]), ["a", "b"], [(1,), (1,)])
    assert joined.tolist() == FRAME[["width", "depth"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("kind\n" + "cat\ndog\n" * 20, [0, 1]),
        ('Prices\n""\nprice\n' + "0.5\n1.5\n" * 20, [0.5, 1.5]),
        ("kind,Notes\n" + "cat,\ndog,old\n" * 20, [0, 1]),
        ("label\n" + "0\n1\n" * 20, [0, 1]),
        ("y\n" + "0,5\n1,5\n" * 20, [0.5, 1.5]),
    ],
)
def test_a_file_of_targets_may_have_a_header(saved, text, answers):
    assert read_examples(FRAME, saved(text), None).answers.ravel().tolist() == answers * 20


def test_a_file_of_targets_is_read_beside_ids_and_refused_beside_more(saved):
    answers = pd.DataFrame({"kind": ["cat", "dog"] * 20, "id": range(40)})
    assert read_examples(FRAME, saved(answers.to_csv(index=False)), None).task.classes == ("cat", "dog")
    with pytest.raises(InputError, match="which column"):
        read_examples(FRAME, saved(answers.assign(weight=FRAME["width"]).to_csv(index=False)), None)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    ("names", "keys"),
    [("a b", "a b"), ("a b", "A B"), ("x X", "x X"), ("serving/a:0 input.1", "serving/a:0 input.1")],
)
def test_arrays_go_to_the_inputs_with_their_names(tmp_path, save, names, keys):
    first, second = keys.split()
    save(tmp_path / "x.npz", **{second: [3, 6], "labels": [0, 1], first: [[1, 2], [4, 5]]})
    assert side_by_side(tmp_path / "x.npz", names.split(), [(2,), ()]).tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": [1], "c": [2]}, r"inputs \(a, b\); got a"),
        ({"a": [1], "b": [2, 3]}, "1 for a, 2 for b"),
        ({"a": [1], "b": [np.nan]}, "finite"),
        ({"a": [1], "b": ["x"]}, "numbers"),
        ({"a": [1], "b": [{}]}, "pickled"),
    ],
)
def test_faulty_arrays_for_the_inputs_are_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        side_by_side(tmp_path / "x.npz", ["a", "b"], [(), ()])


def test_several_labels_go_by_name(saved, graph):
    tagger = replace(graph, classes=("wet", "cold"), task_kind=TaskKind.SEVERAL_LABELS)
    assert true_scores(saved("id,cold,wet\n1,0,1\n2,1,1\n"), tagger, 2).tolist() == [[1, 0], [1, 1]]


def test_two_columns_that_are_not_one_hot_are_refused(saved, graph):
    with pytest.raises(InputError, match="one-hot"):
        class_numbers(saved("5,0\n6,1\n7,1\n"), graph, 3)


@pytest.mark.parametrize(
    "text",
    [
        "spin,phase (deg)\n3,90\n4,-45\n",
        "spin,phase_deg\n3,90\n4,-45\n",
        "spin;phase\n;°\n3;90\n4;-45\n",
        "id,spin 3 (turns),Spin 4 [deg]\na,0.25,-45\n",
    ],
)
def test_phases_are_converted_to_radians(saved, graph, text):
    spins, phases = read_phases(saved(text), graph)
    assert spins.tolist() == [3, 4]
    np.testing.assert_allclose(phases, [[np.pi / 2, -np.pi / 4]])


@pytest.mark.parametrize(
    ("header", "cause"),
    [("spin,phase (V)", "unit of phases"), ("spin,phase/pi", "named 'phase'"), ("spin,phase °", "UTF-8")],
)
def test_phases_in_an_unclear_unit_are_refused(tmp_path, graph, header, cause):
    (tmp_path / "phases.csv").write_text(f"{header}\n3,90\n", encoding="cp1252")
    with pytest.raises(InputError, match=cause):
        read_phases(tmp_path / "phases.csv", graph)


@pytest.mark.parametrize("by_line", [False, True])
def test_decoded_outputs_keep_the_ids(cli, graph, by_line):
    graph.save("graph.npz")
    first, second = xy.spin_states(graph, FRAME[:3]).phase[:, graph.output_spin].T
    table = pd.DataFrame({"sample": ["007", "008", "010"], "output 1": second, "output 0": first})
    if by_line:
        table = table.set_axis(["sample", *graph.output_spin[::-1]], axis=1)
        table = table.melt("sample", var_name="spin", value_name="phase")[::-1]
    table.to_csv("phases.csv", index=False)
    cli("xy decode graph.npz phases.csv --out y.csv")
    outputs = pd.read_csv("y.csv", dtype={"sample": str}, index_col="sample")
    assert outputs.index.tolist() == ["007", "008", "010"]
    np.testing.assert_allclose(outputs, xy.simulate(graph, FRAME[:3]), atol=1e-6)


def test_a_class_with_a_stray_spelling_is_refused(saved):
    rows = "x,kind\n" + "1.5,a\n2.5,A\n3.5,dog\n" * 5
    assert read_examples(saved(rows), "kind", None).task.classes == ("A", "a", "dog")
    with pytest.raises(InputError, match=r"found 'Dog\.' in .*line 17"):
        read_examples(saved(rows + "4.5,Dog.\n"), "kind", None)
