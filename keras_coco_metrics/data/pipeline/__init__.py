"""Images and their labels as a cached `tf.data.Dataset`."""
