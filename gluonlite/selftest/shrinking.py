"""Cuts a failing kernel down until no single change leaves it smaller and still failing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from gluonlite.selftest.kernel import RandomKernel, Statement
from gluonlite.selftest.trial import Finding


def shrink(
    kernel: RandomKernel, finding: Finding, examine: Callable[[RandomKernel], Finding | None]
) -> tuple[RandomKernel, Finding]:
    """Return a small kernel in which `examine` finds the same kind of fault, and what it finds there.

    `kernel` must not be pruned yet, since a simpler statement may read a variable that the original did not.
    """
    tried: set[str] = set()
    while True:
        variants = (replace(kernel, statements=statements) for statements in _variants(kernel.statements))
        by_source = {variant.pruned().source(): variant for variant in variants}
        length = len(kernel.pruned().source())
        for source in sorted(by_source, key=len):
            if len(source) < length and source not in tried:
                tried.add(source)
                found = examine(by_source[source].pruned())
                if found and found.kind == finding.kind:
                    kernel, finding = by_source[source], found
                    break
        else:
            return kernel.pruned(), finding


def _variants(statements: tuple[Statement, ...]) -> Iterator[tuple[Statement, ...]]:
    """Yield the statements with one of them dropped or made simpler. No change leaves a name undefined."""
    for index, statement in enumerate(statements):
        before, after = statements[:index], statements[index + 1 :]
        if statement.is_compound or not statement.defines:
            yield (*before, *after)
        for simpler in statement.simpler:
            yield (*before, simpler, *after)
        for body in _variants(statement.body):
            yield (*before, replace(statement, body=body), *after)
        for otherwise in _variants(statement.otherwise):
            yield (*before, replace(statement, otherwise=otherwise), *after)
