"""Turns a kernel's LLVM IR into steps that NumPy can run, once for each program."""
