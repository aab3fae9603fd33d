"""Lays out the content of a report. Nothing here reads an accumulator."""
