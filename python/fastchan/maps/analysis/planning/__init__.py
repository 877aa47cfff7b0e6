"""Coverage from a list of sites, including those that are not built yet."""
