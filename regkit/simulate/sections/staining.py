"""What a section is stained with, and the truth of its marker."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from regkit.core.arrays import Array
from regkit.core.errors import RegkitError
from regkit.simulate.sections.block import LESION, NECROSIS, PATCHES, WALL


@dataclass(frozen=True)
class Stain:
    """H&E, or a DAB marker on a haematoxylin counterstain. Vary one with `dataclasses.replace`.

    Attributes:
        compartment: Where the marker sits; None is H&E.
        lesion: Share of the lesion's cells that are positive.
        normal: The same in normal brain.
        vessels: The same in vessel walls, the internal control of ATRX; None follows the tissue around them.
        patchiness: Relative spread of those shares from place to place. The pattern belongs to the block, so
            patchy markers correlate; a negative value inverts it.
        counterstain: Strength of the haematoxylin; 0.4 is faint.
        strength: Strength of the eosin or DAB; 0 is a failed stain.
    """

    name: str
    compartment: Literal["nuclear", "cytoplasmic"] | None = None
    lesion: float = 0.0
    normal: float = 0.0
    vessels: float | None = None
    patchiness: float = 0.0
    counterstain: float = 1.0
    strength: float = 1.0

    def __post_init__(self) -> None:
        if self.compartment not in ("nuclear", "cytoplasmic", None):
            raise RegkitError(f"unknown compartment {self.compartment!r}", "Use nuclear, cytoplasmic or None")
        if not all(0 <= share <= 1 for share in (self.lesion, self.normal, self.vessels or 0)):
            raise RegkitError(f"the positive shares of {self.name} are out of range", "Use 0 to 1, not percent")

    def positive_share(self, anatomy: Array) -> Array:
        """The chance that a cell is positive, at each (..., 8) sample of an anatomy."""
        share = np.where(anatomy[..., LESION] > 0, np.float32(self.lesion), np.float32(self.normal))
        if self.patchiness:
            share = np.clip(share * (1 + self.patchiness * anatomy[..., PATCHES]), 0, 1)
        if self.vessels is not None:
            share[anatomy[..., WALL] > 0.5] = self.vessels
        return share * (anatomy[..., NECROSIS] <= 0)


HE = Stain("HE")
KI67 = Stain("Ki-67", "nuclear", lesion=0.25, normal=0.02)
OLIG2 = Stain("Olig2", "nuclear", lesion=0.8, normal=0.35, vessels=0.0)
P53 = Stain("p53", "nuclear", lesion=0.6, normal=0.01, vessels=0.0)
ATRX_RETAINED = Stain("ATRX", "nuclear", lesion=0.92, normal=0.92, vessels=0.95)
ATRX_LOST = Stain("ATRX", "nuclear", lesion=0.04, normal=0.92, vessels=0.95)
IDH1_MUTANT = Stain("IDH1-R132H", "cytoplasmic", lesion=0.85, normal=0.0, vessels=0.0)
IDH1_WILDTYPE = Stain("IDH1-R132H", "cytoplasmic")
GFAP = Stain("GFAP", "cytoplasmic", lesion=0.7, normal=0.35, vessels=0.0, patchiness=0.25)
