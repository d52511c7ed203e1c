"""Self-contained HTML pages. A plain string is always text: only these functions make markup."""

import base64
import html
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import cv2

from regkit.core.arrays import Array
from regkit.core.files import StrPath, write_bytes
from regkit.core.version import __version__

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1a1a1a; max-width: 76em; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ddd }
table { border-collapse: collapse; margin: 1em 0 }
th, td { padding: .3em .7em; text-align: left; vertical-align: top; border-bottom: 1px solid #e2e2e2 }
th { background: #f3f3f3 }
figure { display: inline-block; vertical-align: top; margin: .5em 1em .5em 0 }
img { max-width: 100% }
figcaption, footer { color: #555; font-size: 13px }
footer { margin-top: 3em }
.good, .warning { padding: .7em 1em; font-size: 17px; border-left: 6px solid }
.good { background: #e9f6ec; border-color: #1e9646 }
.warning { background: #fff5e0; border-color: #f0a000 }
"""


@dataclass(frozen=True)
class Html:
    """Markup in which all text is already escaped."""

    markup: str


Content = Html | str | int


def heading(text: str) -> Html:
    """The title of a section."""
    return _element("h2", [text])


def paragraph(*parts: Content) -> Html:
    """Text and links, run together."""
    return _element("p", parts)


def banner(text: str, *, good: bool) -> Html:
    """The main answer, on green or on amber."""
    return _element("p", [text], f' class="{"good" if good else "warning"}"')


def bullets(items: Iterable[Content]) -> Html:
    """An unordered list."""
    return _element("ul", (_element("li", [item]) for item in items))


def table(header: Sequence[str], rows: Iterable[Sequence[Content]]) -> Html:
    """A table, whose `header` may be empty. Format numbers first."""
    lines = [("th", header), *(("td", row) for row in rows)]
    return _element("table", (_element("tr", (_element(tag, [cell]) for cell in row)) for tag, row in lines if row))


def link(text: str, relative_path: str) -> Html:
    """A link to a file beside or below the page."""
    return _element("a", [text], f' href="./{quote(relative_path)}"')


def picture(image: Array | bytes, caption: str) -> Html:
    """An RGB photograph, which is stored as JPEG, or the bytes of a PNG or JPEG file."""
    if isinstance(image, bytes):
        kind, data = "png" if image.startswith(b"\x89PNG") else "jpeg", image
    else:
        kind, data = "jpeg", as_jpeg(image)
    tag = f'<img alt="{html.escape(caption)}" src="data:image/{kind};base64,{base64.b64encode(data).decode()}">'
    return _element("figure", [Html(tag), _element("figcaption", [caption])])


def as_jpeg(rgb: Array) -> bytes:
    """A picture as pages store it."""
    return cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


def write_page(path: StrPath, title: str, blocks: Iterable[Html]) -> None:
    """Write one file that runs no script and loads nothing. A page that has not changed is left as it is."""
    meta = f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    head = _element("head", [Html(meta), _element("title", [title]), Html(f"<style>{_STYLE}</style>")])
    footer = _element("footer", [f"Made by regkit {__version__}. For research, not diagnosis."])
    body = _element("body", [_element("h1", [title]), *blocks, footer])
    page = _element("html", [head, body], ' lang="en"')
    data = f"<!DOCTYPE html>\n{page.markup}\n".encode(errors="replace")
    with suppress(OSError):
        if Path(path).read_bytes() == data:
            return
    write_bytes(path, data)


def _element(tag: str, parts: Iterable[Content], attributes: str = "") -> Html:
    inner = "".join(part.markup if isinstance(part, Html) else html.escape(str(part)) for part in parts)
    return Html(f"<{tag}{attributes}>{inner}</{tag}>")
