"""Find regions of an H&E that look different, and see how IHC markers differ there (Faust et al. 2022, Figure 3).

python tumour_heterogeneity.py HE.svs IHC.svs... OUTPUT_DIR
"""

import sys

import regkit

MARKERS = None  # such as ["synaptophysin"]; with None they are read from the file names
ENCODER = None  # such as "resnet18", or a model folder; with None, classical colour and texture
LESION = None  # an annotation file drawn on the H&E, such as the lesion.geojson of `regkit classify`

he, *ihc, output_dir = sys.argv[1:]
result = regkit.cluster(he, ihc, output_dir, markers=MARKERS, encoder=ENCODER, regions=LESION)
print(f"{result.clusters.k} clusters by {result.features}")
for marker, contrasts in result.contrasts.items():
    for each in contrasts:
        print(f"{marker} in cluster {each.cluster}: {each.mean} {result.units[marker]}, p = {each.p_value}")
for reason in result.refusals.values():
    print(reason)
