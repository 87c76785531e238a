"""COCO files as columns, and cached image pipelines."""
