"""Builds run-time `if`s, and with them `return`, `break` and `continue`, which the tile IR does not have.

Running some statements gives their *ends*: the ways in which control may leave them, each with the variables as they
are then. Plain statements have the one end `ONWARD`. These have two, `ONWARD` and `RETURN`:

    if a:
        if b:
            return 1
        x += 1

The `if` op that is built for them yields the variables of both ends, and a flag that says which end was taken. `resume`
then puts the statements that follow under an `if` on that flag. So no statement is ever built twice.
"""

from __future__ import annotations

import ast
import enum
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from gluonlite import ir
from gluonlite import language as gl
from gluonlite.core.errors import CompilationError
from gluonlite.frontend.frame import RESULT, Frame, Unusable, Variables
from gluonlite.frontend.joins import Mismatch, as_leaf, conform, joined, zip_values
from gluonlite.ir import ops
from gluonlite.language._builtin import builder, emit
from gluonlite.language._structure import Leaf, map_leaves


class Exit(enum.Enum):
    """Says where control goes after some statements."""

    ONWARD = "to the next statement"
    NEXT = "to the end of the innermost loop's iteration, which is also where a `break` goes"
    RETURN = "out of the function"


class End(NamedTuple):
    """Holds the variables at one exit. `taken` is true at run time if control left that way."""

    variables: Variables
    taken: Any = True


Ends = dict[Exit, End]


class Branch:
    """Builds one run-time `if`. Side 0 is the arm that runs if the condition holds, and side 1 is the other."""

    def __init__(self, frame: Frame, node: Any, condition: gl.tensor) -> None:
        self.frame, self.node, self.condition = frame, node, condition
        self.blocks = ir.Block(), ir.Block()
        self._yields: list[tuple[ir.Value, ir.Value]] = []
        self._results: list[Leaf] = []

    @contextmanager
    def arm(self, side: int) -> Iterator[None]:
        """Builds in one arm, which starts from the present variables and leaves them as they are."""
        before = self.frame.variables
        self.frame.variables = dict(before)
        with builder().inside(self.blocks[side]), builder().changes.at_run_time():
            yield
        self.frame.variables = before
        self.frame.at(self.node)

    def resume(self, side: int, ends: Ends, others: Ends, rest: Callable[[], Ends]) -> Ends:
        """Adds `rest` to an arm with these `ends`. `others` are the ends of the other arm, and none goes onward."""
        with builder().inside(self.blocks[side]), _skipped_by(self.frame, others):
            return resume(self.frame, self.node, ends, rest)

    def join(self, first: Any, second: Any, name: str) -> Any:
        """Returns what is `first` after side 0 and `second` after side 1. It may be used once the `if` is finished."""
        return first if first is second else zip_values(self._join_leaves, first, second, name)

    def _join_leaves(self, first: Any, second: Any, name: str) -> Leaf:
        with builder().inside(self.blocks[0]):
            model = as_leaf(first, second, name)
        with builder().inside(self.blocks[1]):
            other = as_leaf(second, first, name)
            handle = conform(other, model, name)
        if handle is model.handle:
            return model
        self._yields.append((model.handle, handle))
        self._results.append(joined(model, other, handle))
        return self._results[-1]

    def bring_out(self, side: int, value: Any) -> Any:
        """Returns `value`, from one arm, for use after the `if`. It means nothing if the other arm ran."""
        made_inside = {result for op in self.blocks[side].ops for result in op.results}

        def yield_leaf(leaf: Leaf, name: str) -> Leaf:
            if leaf.handle not in made_inside:
                return leaf
            with builder().inside(self.blocks[1 - side]):
                placeholder = emit(ops.placeholder, type=leaf.handle.type)
            self._yields.append((placeholder, leaf.handle) if side else (leaf.handle, placeholder))
            self._results.append(leaf._with_handle(leaf.handle))
            return self._results[-1]

        result = map_leaves(yield_leaf, value)
        builder().changes.note_copied(value, result)
        return result

    def finish(self) -> None:
        """Appends the `if`, and gives its results to the values that `join` and `bring_out` returned."""
        for side, block in enumerate(self.blocks):
            with builder().inside(block):
                emit(ops.yield_, [pair[side] for pair in self._yields])
        for result, handle in zip(self._results, emit(ops.if_, self.condition, regions=self.blocks)):
            result.handle = handle

    def merge(self, first: Ends, second: Ends) -> Ends:
        """Finishes the `if`, and returns its ends, given those of its two arms."""
        self.frame.at(self.node)
        exits = [exit for exit in Exit if exit in first or exit in second]
        merged = {}
        for exit in exits:
            if exit in first and exit in second:
                variables = self._join_variables(first[exit].variables, second[exit].variables)
            else:
                side = int(exit in second)
                own = (first, second)[side][exit].variables
                variables = {name: self.bring_out(side, value) for name, value in own.items()}
            is_tested = len(exits) > 1 and exit is not Exit.RETURN
            flags = [exit in ends and ends[exit].taken for ends in (first, second)]
            merged[exit] = End(variables, self.join(flags[0], flags[1], "") if is_tested else True)
        self.finish()
        for end in merged.values():
            self.frame.variables = {}
            for name, value in end.variables.items():
                self.frame.write(name, value)  # This names the new IR values.
        return merged

    def _join_variables(self, first: Variables, second: Variables) -> Variables:
        after, the_if = {}, f"the run-time `if` at line {self.node.lineno}"
        for name in first | second:
            cause = f"{the_if} assigns it in only one branch"
            missing = Unusable(f"`{name}` may have no value here", cause, "assign it before the `if` too")
            values = first.get(name, missing), second.get(name, missing)
            unusable = [value for value in values if isinstance(value, Unusable)]
            try:
                after[name] = unusable[0] if unusable else self.join(*values, name)
            except Mismatch as mismatch:
                if name == RESULT:
                    raise _type_depends_on_condition("the returned value", mismatch) from None
                summary = f"the type of `{mismatch.name}` depends on {the_if}"
                after[name] = Unusable(summary, _how_arms_differ(mismatch), mismatch.fix)
        return after


def _how_arms_differ(mismatch: Mismatch) -> str:
    return f"if the condition holds it is {mismatch.first}\notherwise it is {mismatch.second}"


def _type_depends_on_condition(what: str, mismatch: Mismatch) -> CompilationError:
    summary = f"the type of {what} depends on a run-time condition"
    return CompilationError(summary, cause=_how_arms_differ(mismatch), fix=mismatch.fix)


def _skipped_by(frame: Frame, others: Ends) -> AbstractContextManager[None]:
    """Marks the statements that the ends `others` skip as ones that may not run."""
    changes = builder().changes
    return changes.after_a_return(frame.arguments) if set(others) == {Exit.RETURN} else changes.at_run_time()


def resume(frame: Frame, node: ast.AST, ends: Ends, rest: Callable[[], Ends]) -> Ends:
    """Runs `rest` where control goes onward from `ends`, and returns the ends of the two together."""
    onward = ends[Exit.ONWARD]
    others: Ends = {exit: end for exit, end in ends.items() if exit is not Exit.ONWARD}
    frame.variables = dict(onward.variables)
    if not others:
        return rest()
    branch = Branch(frame, node, onward.taken)
    return branch.merge(branch.resume(0, {Exit.ONWARD: onward}, others, rest), others)


def choose_value(frame: Frame, node: ast.AST, condition: gl.tensor, arms: Sequence[Callable[[], Any]]) -> Any:
    """Returns what the first of two functions gives if the condition holds, and otherwise what the second gives."""
    branch, values = Branch(frame, node, condition), []
    for side, arm in enumerate(arms):
        with branch.arm(side):
            values.append(arm())
    try:
        value = branch.join(values[0], values[1], "")
    except Mismatch as mismatch:
        raise _type_depends_on_condition("this expression", mismatch) from None
    branch.finish()
    return value
