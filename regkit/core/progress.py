"""How long jobs tell their caller how far they are, without printing."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""Called with (steps done, steps in all)."""


def no_progress(done: int, total: int) -> None:
    """The default listener."""
