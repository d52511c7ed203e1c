from html.parser import HTMLParser

import numpy as np

from regkit.report import charts, page

NAME = '<b class="x">R&D $\\frac$</b>'


class Reader(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)


def test_users_text_stays_text_and_pictures_are_inside(tmp_path):
    blocks = [
        page.heading(NAME),
        page.banner(NAME, good=False),
        page.bullets([NAME]),
        page.table([NAME], [[page.link(NAME, "a b/c#d.html")]]),
        page.picture(np.zeros((4, 4, 3), np.uint8), NAME),
        page.picture(charts.confusion_chart([[1, 0]], [NAME], [NAME, "other"]), "chart"),
    ]
    page.write_page(tmp_path / "report.html", NAME, blocks)
    read = Reader((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "b" not in dict(read.tags)
    assert read.text.count(NAME) == 8
    assert dict(read.tags)["a"] == {"href": "./a%20b/c%23d.html"}
    assert [found["src"][:14] for tag, found in read.tags if tag == "img"] == ["data:image/jpe", "data:image/png"]
