"""Cuts a failing kernel down until no single change leaves it smaller and still failing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from gluonlite.selftest.kernel import RandomKernel, Statement
from gluonlite.selftest.trial import Finding


def shrink(
    kernel: RandomKernel, finding: Finding, examine: Callable[[RandomKernel], Finding | None]
) -> tuple[RandomKernel, Finding]:
    """Return a small kernel in which `examine` finds the same kind of fault, and what it finds there."""
    tried = set()
    while True:
        candidates = [replace(kernel, statements=variant).pruned() for variant in _variants(kernel.statements)]
        for candidate in sorted(candidates, key=lambda candidate: len(candidate.source())):
            source = candidate.source()
            if len(source) < len(kernel.source()) and candidate.statements and source not in tried:
                tried.add(source)
                if (found := examine(candidate)) and found.kind == finding.kind:
                    kernel, finding = candidate, found
                    break
        else:
            return kernel, finding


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
