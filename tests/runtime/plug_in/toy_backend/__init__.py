"""Plug-in back ends for the tests: one that works, and some that do not."""
