"""The parts that every attention kernel is built from. `gluonlite.kernels.attention_parts` exports them."""
