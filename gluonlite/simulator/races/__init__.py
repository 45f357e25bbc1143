"""Decides which accesses happen before which, and finds the pairs that nothing orders."""
