"""Makes a kernel time its own waits, for `gluonlite.timeline()`. `core/probes.py` gives the format of the logs."""
