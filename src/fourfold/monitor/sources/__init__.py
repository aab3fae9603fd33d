"""Whole lines from a pipe, or from a file that grows, is rotated and is cut short."""
