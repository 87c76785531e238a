"""Pure tensor functions that match and score detections. Nothing here knows of Keras, files or variables."""
