"""TIFF and its variants: ImageJ, OME-TIFF, Micro-Manager, ScanImage, LSM, MetaMorph, GeoTIFF and others."""
