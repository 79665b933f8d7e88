"""The Brillouin zone of a two-dimensional lattice: its boundary and its named points."""

from itertools import product
from typing import Any

import numpy as np
import scipy.spatial

_HALO = {"boxstyle": "round,pad=0.12", "facecolor": "white", "edgecolor": "none", "alpha": 0.75}


def reciprocal_points(primitive: np.ndarray, reach: int = 1) -> np.ndarray:
    """The reciprocal lattice of the `primitive` vectors, out to so many steps, with the origin in the middle."""
    steps = np.array(list(product(range(-reach, reach + 1), repeat=2)))
    return np.asarray(steps @ (2 * np.pi * np.linalg.inv(primitive).T))


def zone_corners(primitive: np.ndarray) -> np.ndarray:
    """Of the first zone, anticlockwise from the positive x axis."""
    points = reciprocal_points(primitive)
    cells = scipy.spatial.Voronoi(points)
    corners = np.unique(cells.vertices[cells.regions[cells.point_region[len(points) // 2]]].round(9), axis=0)
    return np.asarray(corners[(np.arctan2(corners[:, 1], corners[:, 0]) % (2 * np.pi)).argsort()])


def draw_zone(panel: Any, primitive: np.ndarray) -> None:
    """Draw the boundary, Γ, a corner and the middle of an edge, on axes in units of π."""
    corners = zone_corners(primitive) / np.pi
    panel.fill(*corners.T, fill=False, edgecolor="white", linewidth=2.4)
    panel.fill(*corners.T, fill=False, edgecolor="black", linewidth=1)
    names = ("Γ", "M", "X") if len(corners) == 4 else ("Γ", "K", "M")
    edge = (corners[0] + corners[-1 if len(corners) == 4 else 1]) / 2
    for name, place in zip(names, (np.zeros(2), corners[0], edge), strict=True):
        panel.plot(*place, "o", color="white", markeredgecolor="black", markersize=4)
        panel.annotate(name, place, xytext=(5, 5), textcoords="offset points", bbox=_HALO)
