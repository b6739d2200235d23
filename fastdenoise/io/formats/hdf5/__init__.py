"""HDF5: plain files, with the conventions of ilastik and Fiji, and Imaris files."""
