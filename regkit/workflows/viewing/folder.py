"""A result folder as the viewer's server asks about it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from regkit.core.arrays import Array
from regkit.core.errors import RegkitError
from regkit.core.files import StrPath
from regkit.report.viewer.contents import CaseResult
from regkit.slides.record import SlideRecord
from regkit.workflows.viewing.cases import batch_case, loose_case, loose_groups
from regkit.workflows.viewing.deciding import store_decision
from regkit.workflows.viewing.moved_slides import MovedSlides
from regkit.workflows.viewing.search import CaseFolder, Found, rows_by_folder, search

_FIX = "Give the output folder of align, quantify, classify, subclassify, correlate, cluster, explain or a batch"


class ResultFolder:
    """Every result in or below a folder, or one alignment file. It is read afresh whenever the page asks."""

    def __init__(self, path: StrPath) -> None:
        self._given = given = Path(path).resolve()
        if not given.exists():
            raise RegkitError("no such folder", _FIX, path)
        self._root = given if given.is_dir() else given.parent
        self.title, self._moved = given.name, MovedSlides(self._root)
        self._origins: dict[str, CaseFolder | list[Path]] = {}
        cases = self.cases() if given.is_dir() or given.suffix == ".json" else []
        if not any(case.comparisons or isinstance(self._origins[case.id], CaseFolder) for case in cases):
            faults = [note for case in cases for note in case.notes]
            raise RegkitError(faults[0]) if faults else RegkitError("holds no results that name a slide", _FIX, path)

    def cases(self) -> list[CaseResult]:
        """Those of batches in the order of their sheets, then any others."""
        found = search(self._root) if self._given.is_dir() else Found(files=[self._given])
        origins: list[CaseFolder | list[Path]] = [*found.cases, *loose_groups(found.files)]
        tables, self._has_batch = cache(rows_by_folder), bool(found.cases)
        cases = [self._read(origin, tables, seek_slides=False) for origin in origins]
        self._origins = self._origins | {case.id: origin for case, origin in zip(cases, origins, strict=True)}
        return cases

    def case(self, case_id: str) -> CaseResult:
        """By the id that `cases` gave it."""
        if case_id not in self._origins:
            raise RegkitError("There is no such case", "Reload the page")
        return self._read(self._origins[case_id], rows_by_folder, seek_slides=True)

    def locate(self, record: SlideRecord) -> SlideRecord:
        """See `MovedSlides`."""
        return self._moved.locate(record)

    def relocate(self, record: SlideRecord, place: str) -> None:
        """See `MovedSlides`."""
        self._moved.relocate(record, place)

    def decide(self, path: Path, action: str, landmarks: Array | None, unchanged: Callable[[], None]) -> None:
        """See `store_decision`."""
        store_decision(path, action, landmarks, self.locate, unchanged)

    def _read(self, origin: CaseFolder | list[Path], tables: Callable, *, seek_slides: bool) -> CaseResult:
        if isinstance(origin, list):
            case = loose_case(origin, self._root, seek_slides=seek_slides)
            return replace(case, call="not part of the batch") if self._has_batch else case
        rows = tables(origin.table).get(origin.path, []) if origin.table else []
        return batch_case(origin.path, rows, self._root, seek_slides=seek_slides)
