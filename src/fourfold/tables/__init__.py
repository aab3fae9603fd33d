"""Files and data frames in, a filled accumulator out."""
