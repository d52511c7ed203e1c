import numpy as np
import openpyxl
import pytest

from regkit import RegkitError
from regkit.core.tables import as_text, read_table, write_columns, write_table

XY = {"x": (), "y": ("height",)}


def read(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, XY, {"id": ()})


@pytest.mark.parametrize(
    "content",
    [
        "id,x,y\n007,1234.5,2\n008,3,-4.25\n",
        "\ufeffID;X;Y\r\n007;1234,5;2\r\n008;3;-4,25\r\n",
        "id\tx\tHeight\r007\t1234,5\t2\r008\t3\t-4,25",
        "Points, by x; checked\n\nid, x , y,\n\n007, 1234.5, 2,\n,,,\n008, 3, -4.25\n\n",
        'id,x,y\n007,"1,234.5",2\nid,x,y\n008,3,\u22124.25\n',
        "sep=;\nid;x;y\n007;1.234,5;2\n008;3;-4,25\n",
        "id;x;y\n007;1 234.5;2\n008;3e0;-4.25\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    table = read(tmp_path, content)
    assert table.text("id") == ["007", "008"]
    assert table.numbers("x").tolist() == [1234.5, 3]
    assert table.numbers("y").tolist() == [2, -4.25]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,z\n1,2\n", "no column y"),
        ("\n\n", "no column x or y"),
        ("x,y,X\n1,2,3\n", "could each be"),
        ("x,y\n1,5,2,5\n", "line 2 has 4 cells"),
        ("x,y\n\n1,2\nleft,3\n", "line 4: x is 'left'"),
        ("x,y\ninf,2\n", "not a number"),
        ('x,y\n"1,234",2\n', "thousands separator"),
        ("x;y\n1.234;2\n", "thousands separator"),
        ("x;y\n1.5;2\n2,5;3\n", "line 3"),
        ('x,y,id\n1,2,"open\n3,4,b\n', "quotes"),
        ("x,y\n1,2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(RegkitError, match=message):
        read(tmp_path, content).numbers("x")


def test_written_text_comes_back_and_is_no_formula(tmp_path):
    names = ['a, "b"\nc', "=1+1", "µ"]
    write_table(tmp_path / "out.csv", ["x", "y", "id"], [(1, 2, as_text(name)) for name in names])
    assert read_table(tmp_path / "out.csv", {"id": ()}).text("id") == [names[0], "'=1+1", "µ"]


@pytest.mark.parametrize("count", [0, 1, 20_001])
def test_columns_are_written_exactly(tmp_path, count):
    x, y = np.arange(count), (np.arange(count) / 7).astype(np.float32).round(3)
    y[1::2] = np.nan
    write_columns(tmp_path / "out.csv", {"x": x, "id": np.full(count, b"ab"), "y": y, "z": -y})
    table = read_table(tmp_path / "out.csv", XY, {"id": ()})
    assert table.text("id") == ["ab"] * count
    np.testing.assert_array_equal(table.numbers("x"), x)
    np.testing.assert_array_equal(table.numbers("y"), y.astype(float).round(3))


def test_a_title_that_names_one_column_is_not_the_header(tmp_path):
    (tmp_path / "a.csv").write_text("Patient,all\nPatient ID,Case ID,stain\nP1,007,HE\n")
    table = read_table(tmp_path / "a.csv", {"case": ("case id", "patient", "patient id")}, {"stain": ()})
    assert (table.text("case"), table.text("stain")) == (["007"], ["HE"])


def test_merged_cells_count_on_each_row_and_a_remark_needs_no_header(tmp_path):
    book = openpyxl.Workbook()
    for row in (["case", "block"], ["A", 1], ["A", None, None, "recut"], ["A", None]):
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx", {"block": ()}).text("block") == ["1", "1", ""]
    book.active["XFD5000"] = "stray"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(RegkitError, match="spans more than"):
        read_table(tmp_path / "a.xlsx", {"block": ()})


def test_paths_as_windows_and_macs_spell_them(tmp_path):
    (slide := tmp_path / "my slides" / "Zoe\u0308.svs").parent.mkdir()
    slide.touch()
    (tmp_path / "a.csv").write_text('path\n"""my slides\\Zo\u00eb.svs"""\n', encoding="utf-8")
    table = read_table(tmp_path / "a.csv", {"path": ()})
    assert table.file(*table.text("path")).samefile(slide)
