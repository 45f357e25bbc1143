"""Keeps old pickles readable. A pickle names the module of each class in it, and those modules have moved."""

import importlib
import sys

_MOVED = {
    "access": "plans.access",
    "addresses": "algebra.placement",
    "base": "named.base",
    "conflicts": "inspect.conflicts",
    "conversion": "plans.conversion",
    "distributed": "named.blocked",
    "gf2": "algebra.gf2",
    "linear": "algebra.linear",
    "mma": "named.mma",
    "queries": "inspect.queries",
    "shared": "named.shared",
    "shuffles": "plans.shuffles",
}

for _old, _new in _MOVED.items():
    sys.modules[f"gluonlite.layouts.{_old}"] = importlib.import_module(f"gluonlite.layouts.{_new}")
