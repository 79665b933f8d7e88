from dataclasses import dataclass

from spinloom.core.summary import Summarised


@dataclass(repr=False)
class Result(Summarised):
    doubts: list[str]

    def table(self):
        return {"Layer": ["<b>", "dense"], "Spins": ["7", "1,000,000"]}

    def summary(self):
        return {"Model": "<script>", "Largest error": "0.1"}


def test_a_terminal_gets_aligned_columns_and_a_prompt_the_doubts():
    lines = ["Layer      Spins", "<b>            7", "dense  1,000,000", "", "Model          <script>"]
    assert str(Result(["Noisy."])).splitlines() == [*lines, "Largest error  0.1"]
    assert repr(Result(["Noisy."])) == f"{Result([])!r}\nWarning: Noisy."


def test_a_notebook_gets_everything_as_text():
    html = Result(["<i>"])._repr_html_()
    assert html.count("<table>") == 2
    assert all(f"&lt;{tag}&gt;" in html and f"<{tag}>" not in html for tag in ("b", "script", "i"))
