"""Finding, judging and applying the map between two sections."""
