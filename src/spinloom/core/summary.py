"""Results that print well: one table and one list of labelled values serve the terminal, notebooks and reports."""

from collections.abc import Iterable
from html import escape


class Summarised:
    """Base of result classes. Declare dataclasses with `repr=False`, so that this `__repr__` stands.

    A prompt or a notebook also shows a result's `doubts`. `str` leaves them to commands, which warn on standard error.
    """

    def summary(self) -> dict[str, str]:
        """Labels and formatted values, in reading order."""
        raise NotImplementedError

    def table(self) -> dict[str, list[str]]:
        """Any columns of formatted values to show above the summary, by heading."""
        return {}

    def __str__(self) -> str:
        columns = [
            [(cell.rjust if index else cell.ljust)(max(map(len, [heading, *cells]))) for cell in (heading, *cells)]
            for index, (heading, cells) in enumerate(self.table().items())
        ]
        rows = self.summary()
        width = max(map(len, rows))
        table = "\n".join("  ".join(row) for row in zip(*columns, strict=True))
        summary = "\n".join(f"{label:<{width}}  {value}" for label, value in rows.items())
        return f"{table}\n\n{summary}" if table else summary

    def __repr__(self) -> str:
        return "\n".join([str(self), *self._warnings()])

    def _repr_html_(self) -> str:
        columns = self.table()
        table = [[_cell("th", heading, "right") for heading in columns]]
        table += ([_cell("td", value, "right") for value in row] for row in zip(*columns.values(), strict=True))
        summary = ([_cell("th", label, "left"), _cell("td", value, "left")] for label, value in self.summary().items())
        warnings = "".join(f"<p><strong>{escape(warning)}</strong></p>" for warning in self._warnings())
        return (_html_table(table) if columns else "") + _html_table(summary) + warnings

    def _warnings(self) -> list[str]:
        return [f"Warning: {doubt}" for doubt in getattr(self, "doubts", ())]


def _cell(tag: str, text: str, side: str) -> str:
    return f'<{tag} style="text-align: {side}">{escape(text)}</{tag}>'


def _html_table(rows: Iterable[list[str]]) -> str:
    return "<table>" + "".join(f"<tr>{''.join(row)}</tr>" for row in rows) + "</table>"
