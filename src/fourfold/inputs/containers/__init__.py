"""The arrays, columns and tensors of other libraries, as one kind of column."""
