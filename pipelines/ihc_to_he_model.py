"""Train an H&E model of a marker from a lab's own IHC archive. Nobody labels anything: the stains are the labels.

python ihc_to_he_model.py COHORT.csv OUTPUT_DIR      (needs the [learn] extra)
"""

import sys
from pathlib import Path

import regkit

TARGETS = ["idh1_r132h_ihc"]  # and "atrx_ihc"
ENCODER = "resnet50-trunc"  # a pathology foundation model, if you have one
RECIPE = None  # such as classifiers/ihc-markers/recipe.toml

sheet, folder = sys.argv[1], Path(sys.argv[2])
stains = regkit.subclassify(sheet, folder / "ihc", tell=print)
regkit.batch_embed(sheet, folder / "features", encoder=ENCODER)
result = regkit.train_slides(
    stains.results, folder / "model", features=folder / "features", target=TARGETS, recipe=RECIPE
)
for target, metrics in result.metrics.items():
    ours, baseline = metrics["patient"], metrics["baseline"]["patient"]
    print(f"{target}: AUC {ours['auc']:.3f} on {ours['n']} patients (baseline {baseline['auc']:.3f})")
    for note in metrics["notes"]:
        print(f"  {note}")
print(f"Report: {result.folder / 'report.html'}")
