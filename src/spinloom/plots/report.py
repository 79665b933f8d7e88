"""A self-contained HTML report. All text is escaped, so names from a user's model stay text."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jinja2
from matplotlib.figure import Figure

from spinloom import __version__
from spinloom.core.files import PathLike, atomic_path


@dataclass(frozen=True)
class Table:
    """Columns of formatted values under their headings."""

    columns: Mapping[str, Sequence[object]]
    caption: str = ""


@dataclass(frozen=True)
class Picture:
    """A figure and the caption that says how to read it."""

    figure: Figure
    caption: str

    @property
    def uri(self) -> str:
        png = io.BytesIO()
        self.figure.savefig(png, format="png")
        return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


@dataclass(frozen=True)
class Section:
    """A heading over paragraphs (str), labelled values (a result's `summary()`), tables and pictures."""

    title: str
    parts: Sequence[str | Mapping[str, str] | Table | Picture]


def write_report(path: PathLike, title: str, introduction: str, sections: Sequence[Section]) -> None:
    """Write one HTML file that needs no other."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader("spinloom.plots", "."), autoescape=True)
    page = templates.get_template("report.html").render(
        title=title, introduction=introduction, sections=sections, version=__version__, zip=zip
    )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
