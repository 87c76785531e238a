"""The command, once `keras_coco_metrics_launcher` has read its options."""
