import pytest

from regkit import RegkitError
from regkit.weak.labels import match_names, read_labels

CLEAN = "slide_id,case_id,idh\n007,p1,mutant\n008,p1,mutant\nS.1,p2,wild type\nS.2,p3,\n"


def read(tmp_path, text, *arguments):
    (tmp_path / "labels.csv").write_text(text, "utf-8")
    return read_labels(tmp_path / "labels.csv", *(arguments or [["idh"]]))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "Our gliomas\n\nSlide;Case ID;IDH\n007;p1;mutant\n008;P1;Mutant \n;;\nS.1;p2;wild  type\nS.2;p3;N/A\n",
        CLEAN.replace("p3,", "p3,Not tested") + "007.svs,p1,\n",
        CLEAN.replace("case_id", "Patient").replace("p3,", "p3,-"),
    ],
)
def test_sheets_as_people_save_them(tmp_path, text):
    labels = read(tmp_path, text)
    assert (labels.slides, labels.patients) == (["007", "008", "S.1", "S.2"], ["p1", "p1", "p2", "p3"])
    assert labels.classes["idh"] == ("mutant", "wild type") and labels.truth["idh"].tolist() == [0, 0, 1, -1]


@pytest.mark.parametrize(
    ("cells", "classes", "noted"),
    [
        ("+ - -", ("+", "-"), False),
        ("1 0.0 1.0", ("0", "1"), False),
        ("None a b", ("a", "b"), True),
        ("IDH_wt idh-wt. IDH+ IDH- -1 1", ("-1", "1", "IDH+", "IDH-", "IDH_wt"), False),
    ],
)
def test_class_names(tmp_path, cells, classes, noted):
    labels = read(tmp_path, "slide_id,case_id,idh\n" + "".join(f"s{i},c{i},{c}\n" for i, c in enumerate(cells.split())))
    assert labels.classes["idh"] == classes and bool(labels.notes) == noted


def test_a_patient_joins_their_cases(tmp_path):
    labels = read(tmp_path, "slide_id,case_id,patient\na,c1,ann\nb,c2,ann\nc,c2,\nd,c3,\n", [])
    assert labels.patients == ["ann", "ann", "ann", "c3"] and labels.cases == ["c1", "c2", "c2", "c3"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "007.svs,p1,wild type\n", "lines 2 and 6 are both the slide"),
        (CLEAN + "007,p9,mutant\n", "the case is 'p1' and 'p9'"),
        (CLEAN.replace("case_id", "notes"), "no column case_id"),
        (CLEAN.replace("idh", "atrx"), "no column idh"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(RegkitError, match=message):
        read(tmp_path, text)


def test_names_find_their_files_only_when_there_is_no_doubt():
    wanted = ["7", "a.SVS", r"D:\scans\b.ome.tiff", "TCGA-02.6171", "8", "09", "9"]
    assert match_names(wanted, ["007", "A", "b", "TCGA-02.6171.svs", "08", "008", "09"]) == [0, 1, 2, 3, None, 6, None]
