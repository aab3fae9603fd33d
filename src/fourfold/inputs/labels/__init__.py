"""What a label is, which labels are allowed, and how they are numbered."""
