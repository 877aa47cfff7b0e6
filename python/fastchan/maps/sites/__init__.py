"""What the engineer knows beside the log: sites, terrain and buildings."""
