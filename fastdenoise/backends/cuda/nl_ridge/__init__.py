"""NL-Ridge on the GPU. The entry point is `filter.apply_nl_ridge`."""
