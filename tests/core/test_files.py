import pickle

import pytest

from regkit import RegkitError
from regkit.core.files import atomic_path, read_result, refuse_overwriting, write_result


def test_an_interrupted_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    path = tmp_path / "result.json"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("result.json", "earlier")]


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(RegkitError, match="cannot be written"):
        write_result(tmp_path / "file" / "result.json", {}, format_version=1)


def test_a_newer_format_is_refused(tmp_path):
    write_result(tmp_path / "result.json", {"answer": 1}, format_version=2)
    assert read_result(tmp_path / "result.json", "test", format_version=2)["answer"] == 1
    with pytest.raises(RegkitError, match="newer regkit"):
        read_result(tmp_path / "result.json", "test", format_version=1)


def test_an_input_is_recognised_under_another_name(tmp_path):
    (tmp_path / "input").write_text("data")
    (tmp_path / "link").symlink_to(tmp_path / "input")
    with pytest.raises(RegkitError, match="overwrite an input"):
        refuse_overwriting(tmp_path / "link", [tmp_path / "input"])


def test_errors_are_one_line_and_cross_processes():
    error = pickle.loads(pickle.dumps(RegkitError("is odd\nindeed", "Mend it", "a.svs")))
    assert str(error) == "a.svs: is odd indeed. Mend it."
