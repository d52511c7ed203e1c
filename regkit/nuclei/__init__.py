"""Finding, measuring and counting nuclei, and training the detectors that do it."""
