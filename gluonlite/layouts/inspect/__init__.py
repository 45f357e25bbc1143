"""Answers the questions that authors ask about a layout that they have."""
