"""Turns a trained model into ranked lists, for evaluation, the Python API and the SavedModel."""
