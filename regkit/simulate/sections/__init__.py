"""Serial sections of a simulated tissue block, with known deformation, lesion and marker truth."""
