"""The loss, validation metrics and saved weights of each trainable component."""
