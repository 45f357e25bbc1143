"""Blackwell's cluster launch control. Its names are refused when called."""

from gluonlite.language._unsupported import for_later_chips

globals().update(for_later_chips("Blackwell", "clc_result clc_result_type load_result try_cancel"))
