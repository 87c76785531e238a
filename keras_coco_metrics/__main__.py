"""`python -m keras_coco_metrics` is the same command as `keras-coco-metrics`."""

from keras_coco_metrics_launcher import main

if __name__ == "__main__":
    main()
