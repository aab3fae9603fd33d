"""From whatever the caller holds to checked, flat NumPy rows."""
