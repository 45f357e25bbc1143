"""gluonlite: a GPU kernel language with explicit layouts."""
