"""The matrix products: their public functions, then a module or folder for each family of chips."""
