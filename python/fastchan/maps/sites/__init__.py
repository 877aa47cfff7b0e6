"""What the engineer knows beside the log: sites and buildings."""
