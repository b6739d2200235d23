"""Generates synthetic images and trains the pretrained networks on them: `python -m training --help`."""
