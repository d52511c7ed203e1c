"""Subtype a cohort of gliomas (Faust et al. 2022, Figure 2), and list what each case needs next.

python glioma_subtypes.py COHORT.csv OUTPUT_DIR
"""

import sys

import regkit

# Model folders from `regkit train tiles`. With None: the sheet's regions and diagnoses, and the built-in scorers.
HE_MODEL = None
IDH1_MODEL = None
ATRX_MODEL = None
SCHEDULER = None  # a Dask scheduler's address, to run on a cluster

sheet, output_dir = sys.argv[1:]
result = regkit.subclassify(
    sheet, output_dir, he_model=HE_MODEL, idh1_model=IDH1_MODEL, atrx_model=ATRX_MODEL, scheduler=SCHEDULER, tell=print
)
for row in result.rows:
    if row["status"] == "done":
        print(f"{row['case']}: {row['subtype']}. Next test: {row['next_test'] or 'none'}")
    else:
        print(f"{row['case']}: {row['status']}. {row['reason']}")
print(f"Report: {result.report}")
