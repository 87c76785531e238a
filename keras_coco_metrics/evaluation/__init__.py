"""Scoring whole datasets, from files or from a model."""
