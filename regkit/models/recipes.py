"""A `recipe.toml`: the name of an architecture, and the settings to train it with."""

import math
import tomllib
from collections.abc import Container, Mapping
from dataclasses import MISSING, fields, replace
from typing import Any, get_args

from regkit.core.errors import RegkitError
from regkit.core.files import StrPath, require_file


def read_recipe(path: StrPath, kinds: Mapping[str, type]) -> Any:
    """The recipe as the dataclass that `kinds` has for its `architecture`. Without one, the first is meant."""
    try:
        content = tomllib.loads(require_file(path, max_mb=1).read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RegkitError(f"is not UTF-8 TOML ({error})", "Start from a recipe in classifiers/", path) from error
    architecture = str(content.pop("architecture", next(iter(kinds))))
    if architecture not in kinds:
        raise RegkitError(f"unknown architecture {architecture!r}", f"Use one of {', '.join(kinds)}", path)
    known = {field.name: field for field in fields(kinds[architecture])}
    for name, value in content.items():
        if name not in known:
            raise RegkitError(f"{architecture} has no setting {name!r}", f"Use {', '.join(known)}", path)
        wanted: Any = (*get_args(known[name].type), known[name].type)[0]  # bool, of bool | None
        if type(value) is not wanted and (type(value), wanted) != (int, float):
            raise RegkitError(f"{name} is {value!r}", f"Give a value of type {wanted.__name__}", path)
    required = [name for name, field in known.items() if field.default is field.default_factory is MISSING]
    if missing := [name for name in required if name not in content]:
        raise RegkitError(f"it lacks {', '.join(missing)}", "Start from a recipe in classifiers/", path)
    try:
        return kinds[architecture](**content)
    except RegkitError as error:
        raise RegkitError(error.cause, error.fix, path) from error


def recipe_with(recipe: Any, architecture: str, kind: type, settings: Mapping[str, Any]) -> Any:
    """A recipe of this `kind`, or its file, or None for the defaults; with `settings` in place of its own."""
    if unknown := settings.keys() - kind.__annotations__:
        raise RegkitError(f"there is no setting {min(unknown)!r}", f"Use {', '.join(kind.__annotations__)}")
    if recipe is not None and not isinstance(recipe, kind):
        recipe = read_recipe(recipe, {architecture: kind})
    return replace(recipe or kind(), **settings)


def check_ranges(
    recipe: Any, ranges: Mapping[str, tuple[float, float]], optional: Container[str], unset: float = 0
) -> None:
    """Refuse a setting that lies outside its range. The `optional` ones may also be `unset`."""
    for name, (low, high) in ranges.items():
        value = getattr(recipe, name)
        if not (math.isfinite(value) and low <= value <= high) and (value != unset or name not in optional):
            raise RegkitError(f"{name} is {value:g}", f"Give {low:g} to {high:.12g}")
