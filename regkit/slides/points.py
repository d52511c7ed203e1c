"""Tables of points on a slide, in level-0 pixels."""

import numpy as np

from regkit.core.arrays import Points
from regkit.core.errors import RegkitError
from regkit.core.files import StrPath
from regkit.core.tables import Spellings, Table, read_table

MAX_COORDINATE = 1e7
"""No slide is this many pixels long."""

_UNITS = ("", "px", "pixel", "pixels")
_POINT_COLUMNS = {
    axis: [
        f"{form}{unit}"
        for word in ("", "centroid", "center", "centre", "coord", "coordinate", "pos", "position")
        for form in (word + axis, axis + word)
        for unit in _UNITS
    ]
    for axis in "xy"
}
_LANDMARK_COLUMNS = {
    f"{slide}_{axis}": [f"{form}{unit}" for form in (slide + axis, axis + slide) for unit in _UNITS]
    for slide in ("fixed", "moving")
    for axis in "xy"
}


def read_points(path: StrPath, optional: Spellings | None = None) -> tuple[Table, Points]:
    """A table with columns x and y, and its points. A row with neither gives NaN."""
    table = read_table(path, _POINT_COLUMNS, optional)
    return table, _coordinates(table, _POINT_COLUMNS)


def read_landmarks(path: StrPath) -> tuple[Points, Points]:
    """Fixed points and their moving partners, from columns fixed_x, fixed_y, moving_x and moving_y."""
    pairs = _coordinates(read_table(path, _LANDMARK_COLUMNS), _LANDMARK_COLUMNS)
    pairs = pairs[~np.isnan(pairs[:, 0])]
    if len(pairs) < 3:
        raise RegkitError(f"has only {len(pairs)} of the 3 point pairs needed", "Add pairs far apart", path)
    return pairs[:, :2].copy(), pairs[:, 2:].copy()


def _coordinates(table: Table, columns: Spellings) -> Points:
    values = np.column_stack([table.numbers(name) for name in columns])
    empty = np.isnan(values)
    faults = {
        "has no value": empty & ~empty.all(axis=1, keepdims=True),
        "is beyond any slide": abs(values) > MAX_COORDINATE,
    }
    for fault, cells in faults.items():
        for row, column in np.argwhere(cells)[:1].tolist():
            cause = f"line {table.lines[row]}: {list(columns)[column]} {fault}"
            raise RegkitError(cause, "Give it in full-resolution pixels, or remove the row", table.path)
    points = np.flatnonzero(~empty[:, 0])
    above = values[points[:-1]]
    if (above > 0).all(axis=1).sum() >= 3 and np.allclose(above.sum(axis=0), values[points[-1]], rtol=0, atol=0.5):
        raise RegkitError(f"line {table.lines[points[-1]]} is the sum of the rows above", "Remove it", table.path)
    return values
