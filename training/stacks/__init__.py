"""Trains the multi-plane networks on synthetic stacks, in torch: `python -m training.stacks --help`."""
