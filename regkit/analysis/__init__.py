"""Turning counts and stained areas into scores, with their uncertainty."""
