"""Story generation with transformer models: the four-step loop, its pipelines and candidate selection."""
