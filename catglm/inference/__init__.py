"""Tools that follow a fit. Each is a function of the small protocol in `protocol`."""
