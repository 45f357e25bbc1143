"""Layouts that are chosen for a purpose, by an author who asks or by the compiler."""
