"""Align two slides, and carry the middle of the first to the second.

usage: python align_pair.py HE IHC
"""

import sys

import regkit

alignment = regkit.align(sys.argv[1], sys.argv[2])
print(alignment.verdict, *alignment.reasons, sep="\n")
alignment.save("pair.alignment.json")

if alignment.verdict == "pass":
    width, height = alignment.fixed.size
    middle = [[width / 2, height / 2]]
    print("The middle lands at", alignment.to_moving(middle)[0], "on matched tissue:", alignment.is_matched(middle)[0])
