"""The AMD back end. It is internal."""
