"""The steps of the generation loop for each model architecture."""
