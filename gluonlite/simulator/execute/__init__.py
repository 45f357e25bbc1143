"""Runs the steps of a launch: its clusters, their CTAs, and the warps that move together."""
