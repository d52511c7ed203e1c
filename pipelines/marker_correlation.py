"""Ask whether two markers rise and fall together across a tumour (Faust et al. 2022, Figure 4).

python marker_correlation.py KI67.svs OLIG2.svs OUTPUT_DIR
"""

import sys

import regkit

MARKERS = ["Ki-67", "Olig2"]
TILE_UM = 516
LESION = None  # an annotation file drawn on the first slide, to stay inside it

*slides, output_dir = sys.argv[1:]
result = regkit.correlate(slides, MARKERS, output_dir, regions=LESION, tile_um=TILE_UM)
for pair in result.pairs:
    print(" and ".join(pair.markers))
    if pair.pearson_r is None:
        print(f"  undetermined: {pair.reason}")
    else:
        print(f"  r = {pair.pearson_r} in {pair.n_tiles} tiles, 95% interval {pair.interval}, p = {pair.p_value}")
        print(f"  at fixed cell density {pair.partial_r}, without alignment {pair.unaligned_r}")
