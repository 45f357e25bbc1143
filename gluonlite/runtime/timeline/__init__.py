"""`gluonlite.timeline()`, which shows where the partitions of a kernel spend their time."""

from gluonlite.runtime.timeline.recording import Timeline, timeline

__all__ = ["Timeline", "timeline"]
