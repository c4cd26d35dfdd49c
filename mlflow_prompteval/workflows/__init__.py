"""The steps of each job, in order. These functions are the Python API, and the CLI calls them."""
