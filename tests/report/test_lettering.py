from regkit.report import lettering
from regkit.report.charts import literal


def test_no_letter_of_a_name_vanishes(monkeypatch):
    monkeypatch.setattr(lettering, "_HAS_UNICODE", True)
    assert lettering.drawable("β-catenin, Некроз, 5 µm") == "beta-catenin, Некроз, 5 µm"
    monkeypatch.setattr(lettering, "_HAS_UNICODE", False)
    assert lettering.drawable("β-catenin, Nécrose, 癌, 5 µm²") == "beta-catenin, Necrose, ?, 5 um2"


def test_long_names_stay_apart():
    names = [f"oligodendroglioma_IDH_mutant_and_1p19q_codeleted_grade_{grade}" for grade in (2, 3)]
    assert len({literal(name, 22) for name in names}) == len({lettering.abridged(name, 26) for name in names}) == 2
