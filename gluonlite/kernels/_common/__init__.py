"""The parts that the matrix products and attention share."""
