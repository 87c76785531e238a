"""DOTA's labels. Its results have the form of the VOC devkit's, which `voc/class_files.py` reads."""
