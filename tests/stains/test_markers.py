import pytest

from regkit import RegkitError
from regkit.stains.markers import MARKERS, define_marker, find_marker, read_markers


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("Ki-67", ["ki67", "KI 67", "MIB1", "Ki-67/MIB-1", "Ki67 (MIB-1)", "anti-Ki67"]),
        ("IDH1-R132H", ["IDH1 (R132H)", "idh1_r132h", "IDH-1"]),
        ("beta-catenin", ["β-catenin"]),
        ("pan-cytokeratin", ["AE1/AE3"]),
        ("H&E", ["he", "H+E"]),
    ],
)
def test_markers_are_known_as_people_spell_them(name, spellings):
    assert {find_marker(spelling).name for spelling in spellings} == {name}


def test_no_spelling_belongs_to_two_markers():
    assert all(find_marker(name) == marker for marker in MARKERS for name in (marker.name, *marker.aliases))


@pytest.mark.parametrize(
    ("name", "message"), [("Ki-76", "did you mean Ki-67"), ("CK7/p40", "unknown"), ("", "unknown")]
)
def test_an_unknown_marker_is_not_guessed(name, message):
    with pytest.raises(RegkitError, match=message):
        find_marker(name)


def test_a_lab_adds_markers_but_cannot_make_a_cytoplasmic_one_nuclear(tmp_path):
    path = tmp_path / "markers.csv"
    path.write_text("Marker;Compartment;Loss;Aliases\nXYZ1;Nuclear;yes;clone 9|Zed\n")
    marker = find_marker("zed", read_markers(path))
    assert (marker.name, marker.counts_nuclei, marker.loss) == ("XYZ1", True, True)
    with pytest.raises(RegkitError, match="GFAP is cytoplasmic"):
        define_marker("gfap", "nuclear")
    path.write_text("name,compartment\nXYZ1,golgi\n")
    with pytest.raises(RegkitError, match="line 2: there is no compartment"):
        read_markers(path)
