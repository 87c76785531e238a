"""Exact, fast COCO detection metrics for Keras."""
