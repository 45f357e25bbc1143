"""Defines the layouts that kernels name, such as `BlockedLayout`. Each is a recipe for a `LinearLayout`."""
