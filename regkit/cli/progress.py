"""A progress bar with an ETA."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from regkit.core.progress import Progress, no_progress


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """Draw on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield no_progress
        return

    from rich import console, markup, progress

    with progress.Progress(console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task(markup.escape(label), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
