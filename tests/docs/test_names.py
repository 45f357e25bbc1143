"""A class's name means one thing in the whole source."""

import re
from collections import Counter

from tests.docs import pages

FIXED_BY_TRITON = {"TensorDescriptor", "tensor_descriptor", "tensor_descriptor_type"}
"""Triton's tile language and Gluon each have a class of these names, and programs import both."""


def test_no_two_classes_share_a_name():
    source = "".join(path.read_text() for path in pages.ROOT.glob("gluonlite/**/*.py"))
    counts = Counter(re.findall(r"(?m)^class _?(\w+)", source))
    assert {name for name, count in counts.items() if count > 1} == FIXED_BY_TRITON
