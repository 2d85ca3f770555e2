"""Frozen image networks and the cache of their grids."""
