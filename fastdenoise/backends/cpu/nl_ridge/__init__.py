"""NL-Ridge on the CPU. The entry point is `filter.apply_nl_ridge`."""
