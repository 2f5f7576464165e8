"""Model settings, decoding settings and named model sizes."""
