"""Where rows come from: paths, pipes and data frames, as shards."""
