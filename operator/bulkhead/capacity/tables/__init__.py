"""Reads tables in CSV, JSON and Parquet. `load` hands a file to DuckDB, and `table` gives its cells their meaning."""
