"""The layout of an adaptive comparison. The designs that use it are in `evalkit.design`."""
