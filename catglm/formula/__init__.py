"""From a formula and data, as people hold them, to clean columns and arrays."""
