"""Chooses layouts for a purpose, for an author who asks and for the compiler."""
