"""YOLO's text files, as Ultralytics and Roboflow write them."""
