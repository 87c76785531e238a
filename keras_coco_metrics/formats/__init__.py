"""Label and result files to columns, and back. Each format has a folder, and fills the columns of `columns.py`."""
