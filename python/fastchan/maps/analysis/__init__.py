"""What is worked out from a database: coverage, changes, verdicts, causes, sites and routes."""
