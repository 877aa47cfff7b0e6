"""The channel database: records, maps, queries and the file."""
