"""Where, on the fixed slide, the two sections agree under a finished alignment."""

import cv2
import numpy as np

from regkit.core.raster import Raster
from regkit.registration.fitting import as_it_stands
from regkit.registration.mapping import Mapping
from regkit.registration.region import Region, resample
from regkit.registration.section import Section


def local_agreement(mapping: Mapping, fixed: Section, moving: Section) -> Raster:
    """Correlation of the sections' structure around each place, -1 to 1; NaN off matched tissue or without structure.

    The map was fitted to these same pixels, so this shows where it is weak, and does not prove it right elsewhere.
    """
    labels, target = mapping.fixed.labels, Region.whole(moving)
    agreement = np.full(fixed.mask.pixels.shape, np.nan, np.float32)
    for number, warp in enumerate(mapping.warps, 1):
        region = Region.whole(fixed).where(labels.with_pixels(labels.pixels == number))
        if region.area:
            local = as_it_stands(region, target, warp).checks[-1].local_correlation()
            agreement[region.pixels] = resample(local, fixed.mask, cv2.BORDER_REPLICATE)[region.pixels]
    return fixed.mask.with_pixels(agreement)
