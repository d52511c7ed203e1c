"""Whole jobs, from slides to files on disk."""
