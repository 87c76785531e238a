"""Tables, plots, HTML and TensorBoard output. Nothing here knows how matching works."""
