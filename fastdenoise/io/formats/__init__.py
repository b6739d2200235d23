"""One module or subpackage for each file format. `fastdenoise.io.registry` lists them."""
