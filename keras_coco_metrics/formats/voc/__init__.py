"""Pascal VOC's XML labels, and its devkit's result files."""
