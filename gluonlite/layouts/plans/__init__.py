"""Makes the plans that lowering follows: which registers a tensor has, and which instructions move them."""
