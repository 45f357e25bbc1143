"""Analyses and rewrites of the tile IR. They ask ops about their declared effects, not their names."""
