"""Blackwell's arithmetic on pairs of float32. Its names are refused when called."""

from gluonlite.language._unsupported import for_later_chips

globals().update(for_later_chips("Blackwell", "Float2Tensor fma full_like pack pack2 unpack unpack2"))
