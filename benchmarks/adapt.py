"""Each colour adaptation on a simulated scanner shift, and on real scans of one slide by two scanners.

python benchmarks/adapt.py [ENCODER]
"""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from encoder_colon import fitted_probe, tiles
from harness import data_folder

import regkit
from regkit.models.inference import run_on_images
from regkit.models.tile_features import cosines
from regkit.slides.pyramid import write_pyramid
from regkit.stains.adaptation import METHODS, Adaptation

TILE_PX = 112
_MIXING = np.array([[0.85, 0.10, 0.02], [0.06, 0.84, 0.04], [0.00, 0.12, 0.88]])


def other_scanner(rgb):
    """Another curve for each channel, filters that overlap, a bluer white and a softer lens."""
    curves = (255 * (np.arange(256)[:, None, None] / 255) ** np.array([1.4, 1.2, 0.8])).astype(np.uint8)
    return cv2.GaussianBlur(cv2.transform(cv2.LUT(rgb, curves), _MIXING), (0, 0), 0.5)


def colon_accuracy(encoder):
    """The test tiles count as one slide. `embed` adapts the training tiles too, and `classify` does not."""
    (training, labels), (test, truth) = tiles("train", TILE_PX), tiles("test", TILE_PX)
    shifted = [other_scanner(rgb) for rgb in test]
    encoder.prepare()

    def features(images, adaptation):
        recolour = adaptation.fitted(lambda: images) if adaptation else lambda rgb: rgb
        return run_on_images(encoder.network, map(recolour, images)).features

    print(f"% of {len(test)} real colon tiles right, as scanned and after a simulated shift")
    plain = fitted_probe(features(training, None), labels)
    for method in (None, *METHODS):
        adaptation = method and Adaptation.to(method, training)
        held = [features(images, adaptation) for images in (test, shifted)]
        probes = {"": plain} | (
            {", in training too": fitted_probe(features(training, adaptation), labels)} if method else {}
        )
        for name, probe in probes.items():
            print(f"  {(method or 'none') + name:<32}", *(f"{100 * probe.score(each, truth):6.1f}" for each in held))


def same_tiles(title, first, second, encoder):
    """Two slides in one frame. Features are centred on the first's mean, or all cosines would be near 1."""
    print(f"{title}: tiles, cosine of a tile's two scans, % that find their own other scan, and shift of the mean")
    for method in (None, *METHODS):
        settings = {"adapt": method, "reference": method and first, "target_mpp": first.mpp}
        bags = [regkit.embed(slide, encoder, **settings) for slide in (first, second)]
        _, *rows = np.intersect1d(*(bag.coords_xy @ (1, 1e6) for bag in bags), return_indices=True)
        one, other = (bag.features[own] for bag, own in zip(bags, rows, strict=True))
        one, other = one - one.mean(axis=0), other - one.mean(axis=0)
        nearest = (np.square(one).sum(axis=1) - 2 * other @ one.T).argmin(axis=1)
        shift = np.linalg.norm(other.mean(axis=0)) / np.sqrt(np.square(one).sum(axis=1).mean())
        found = 100 * np.mean(nearest == np.arange(len(one)))
        print(
            f"  {method or 'none':<12}{len(one):6d}{cosines(one, other).mean():8.3f}{found:8.1f}{shift:8.2f}",
            flush=True,
        )


def main(folder, name="resnet50-trunc"):
    encoder, formats = regkit.load_encoder(name, tile_px=TILE_PX), data_folder() / "formats"
    colon_accuracy(encoder)

    first = regkit.Slide(data_folder() / "formats/aperio_jpeg.svs")
    write_pyramid(
        folder / "b.svs", first.size, lambda box: other_scanner(first.read_region(box[:2], box[2:])), mpp=first.mpp
    )
    same_tiles("A real slide and its simulated rescan", first, regkit.Slide(folder / "b.svs"), encoder)

    # Their pixel size is not known. The second is resampled onto the first, whose own pixels make the tiles.
    first = regkit.Slide(formats / "one_slide_scanner_a.svs", mpp=2.0)
    alignment = regkit.align(first, formats / "one_slide_scanner_b.ndpi")
    regkit.warp(alignment, folder / "b.ome.tiff", lossless=True)
    same_tiles("One slide on two real scanners", first, regkit.Slide(folder / "b.ome.tiff", mpp=2.0), encoder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        main(Path(place), *sys.argv[1:])
