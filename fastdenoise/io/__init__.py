"""File input and output: the reader and writer interfaces, the formats, atomic output and model files."""
