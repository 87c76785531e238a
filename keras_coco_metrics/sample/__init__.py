"""A small pair of COCO files to try the command on."""
