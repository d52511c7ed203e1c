"""Cut the same square from an H&E and from its aligned IHC, without exporting a slide.

usage: python warp_region.py ALIGNMENT.json X Y OUT.png      (X, Y: the square's corner on the H&E, in level-0 pixels)
"""

import sys

import numpy as np
from PIL import Image

import regkit

alignment_file, x, y, output = sys.argv[1:]
corner, size = (float(x), float(y)), (512, 512)

alignment = regkit.Alignment.load(alignment_file)
with alignment.fixed.open() as he, regkit.WarpedSlide(alignment) as ihc:
    side_by_side = np.hstack([he.read_region(corner, size), ihc.read_region(corner, size)])
Image.fromarray(side_by_side).save(output)
