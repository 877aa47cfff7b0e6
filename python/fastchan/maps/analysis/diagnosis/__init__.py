"""Why coverage is bad: areas with their causes, handovers, and each cell's part in them."""
