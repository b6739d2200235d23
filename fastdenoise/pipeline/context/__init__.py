"""The neighbours of each plane of a stack: which planes they are, their alignment, and their means."""
