"""Build a training set of matching H&E and IHC tiles.

usage: python tile_pairs.py HE.svs IHC.svs OUT_DIR
"""

import sys
from pathlib import Path

from PIL import Image

import regkit

he, ihc, folder = map(Path, sys.argv[1:])
folder.mkdir(parents=True, exist_ok=True)

alignment = regkit.align(he, ihc)
for pair in regkit.tile_pairs(alignment, tile_px=256, target_mpp=1.0):
    x, y = map(round, pair.origin_xy)
    Image.fromarray(pair.fixed).save(folder / f"x{x}_y{y}_he.png")
    Image.fromarray(pair.moving).save(folder / f"x{x}_y{y}_ihc.png")
