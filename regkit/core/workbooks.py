"""Excel workbooks as text, so that one parser reads every table."""

import csv
import io
import warnings
import zipfile
import zlib
from contextlib import closing
from pathlib import Path
from typing import Any

from regkit.core.errors import RegkitError

MAX_UNPACKED_MB = 100

_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, OSError, SyntaxError, TypeError, ValueError)


def worksheets_as_csv(path: Path) -> dict[str, str]:
    """Each visible worksheet by its name, a line a row, with the stored values of formulas."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_MB * 1e6:
                raise RegkitError(f"unpacks to more than {MAX_UNPACKED_MB} MB", "Save the table as CSV UTF-8", path)
        with (
            warnings.catch_warnings(action="ignore"),  # of styles and extensions, which hold no values
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            return {sheet.title: _as_csv(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except _DAMAGED as error:
        fix = "Save it again as .xlsx without a password, or as CSV UTF-8"
        raise RegkitError("is not an Excel workbook, or is damaged", fix, path) from error


def _as_csv(sheet: Any) -> str:
    sheet.reset_dimensions()  # the stated extent is often wrong
    text = io.StringIO()
    csv.writer(text).writerows(map(_shown, row) for row in sheet.iter_rows())
    return text.getvalue()


def _shown(cell: Any) -> str:
    if type(cell.value) is int and set(cell.number_format) == {"0"}:  # an accession number such as 007
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else " ".join(str(cell.value).splitlines())
