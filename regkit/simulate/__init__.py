"""Serial sections and stained fields with known truth."""

from regkit.simulate.sections.block import Block
from regkit.simulate.sections.section import Section, TrueNuclei
from regkit.simulate.sections.staining import (
    ATRX_LOST,
    ATRX_RETAINED,
    GFAP,
    HE,
    IDH1_MUTANT,
    IDH1_WILDTYPE,
    KI67,
    OLIG2,
    P53,
    Stain,
)

__all__ = [
    "ATRX_LOST",
    "ATRX_RETAINED",
    "GFAP",
    "HE",
    "IDH1_MUTANT",
    "IDH1_WILDTYPE",
    "KI67",
    "OLIG2",
    "P53",
    "Block",
    "Section",
    "Stain",
    "TrueNuclei",
]
