"""Errors, transforms, tables and atomic files. Knows nothing of slides or torch."""
