"""Kernels that check Blackwell's own instructions.

These are not built from random statements, since their operands must fit together. `cases` lists the forms to try, the
seed picks one and its data, and `reference` has what each should give. The other modules hold the kernels. A program
that shows a difference quotes such a module whole, so each stands alone.
"""
