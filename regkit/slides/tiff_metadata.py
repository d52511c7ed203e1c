"""What a TIFF says about itself: its pixel size, and whether it is a brightfield image."""

import math
import re
from xml.etree import ElementTree

import tifffile

_UM_PER_OME_UNIT = {"nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_UM_PER_TIFF_UNIT = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}
_PRINT_DPI = {254, 300, 350, 360, 400, 500, 600, 720, 1000, 1200}
_FLUORESCENCE_KEYS = {"Fluor", "ExcitationWavelength", "EmissionWavelength"}


def stated_mpp(tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> float | None:
    """The µm a pixel that the file claims, plausible or not."""
    page = series.keyframe
    if tiff.is_svs and (match := re.search(r"\bMPP\s*=\s*(\d+(?:[.,]\d+)?)", page.description)):
        return float(match[1].replace(",", "."))
    pixels = _ome_pixels(tiff, series)
    if pixels is not None and "PhysicalSizeX" in pixels.attrib:
        sides = [
            float(pixels.attrib[key]) * _UM_PER_OME_UNIT.get(pixels.get(f"{key}Unit", "µm"), 0)
            for key in ("PhysicalSizeX", "PhysicalSizeY")
            if key in pixels.attrib
        ]
        return math.sqrt(abs(sides[0] * sides[-1])) or None
    unit = _UM_PER_TIFF_UNIT.get(page.resolutionunit)
    if (tiff.imagej_metadata or {}).get("unit") in ("micron", "um", "\\u00B5m"):
        unit = 1.0
    per_unit = math.sqrt(page.resolution[0] * page.resolution[1])
    if not unit or not per_unit or page.resolution == (1, 1) or round(25400 * per_unit / unit) in _PRINT_DPI:
        return None
    return unit / per_unit


def is_fluorescence(tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> bool:
    """Whether the channels are dyes rather than red, green and blue."""
    if series.keyframe.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR):
        return False
    pixels = _ome_pixels(tiff, series)
    dyes = pixels is not None and any(_FLUORESCENCE_KEYS & set(c.attrib) for c in pixels.iterfind("{*}Channel"))
    channels = series.sizes.get("channel", 1) * series.sizes.get("sample", 1)
    grey_with_alpha = channels == 2 and bool(series.keyframe.extrasamples)
    plain = channels == 1 or grey_with_alpha or (channels == 3 and series.dtype == "uint8")
    return bool(tiff.is_qpi or dyes or not plain)


def _ome_pixels(tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> ElementTree.Element | None:
    if not tiff.ome_metadata:
        return None
    images = ElementTree.fromstring(tiff.ome_metadata).iterfind("{*}Image/{*}Pixels")
    return next((pixels for pixels in images if pixels.get("SizeX") == str(series.keyframe.imagewidth)), None)
