"""Results that print well: one list of labelled values serves the terminal, notebooks and reports."""

from html import escape


class Summarised:
    """Base of result classes. Declare dataclasses with `repr=False`, so that this `__repr__` stands."""

    def summary(self) -> dict[str, str]:
        """Labels and formatted values, in reading order."""
        raise NotImplementedError

    def __repr__(self) -> str:
        rows = self.summary()
        width = max(map(len, rows))
        return "\n".join(f"{label:<{width}}  {value}" for label, value in rows.items())

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (cell("th", escape(label)) + cell("td", escape(value)) for label, value in self.summary().items())
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"
