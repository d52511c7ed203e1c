"""Annotation files: QuPath GeoJSON, ASAP XML and Aperio XML. `files` reads and writes any of them."""
