"""What the colours of a stained section mean: colour deconvolution and the marker registry."""
