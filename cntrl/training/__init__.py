"""Data preparation (`prepare`) and training (`trainer`) for the transformer and the recurrent presets."""
