"""OME-Zarr: versions 0.4 and 0.5 are read, and 0.5 is written."""
