"""Drawing channels, and what a receiver gets through them."""
