"""The Keras metrics, their input forms and their stored state."""
