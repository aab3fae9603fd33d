"""From lines and dicts to rows in the windows: parse, check, join and record."""
