"""What a channel is: its profile, antennas and clusters, or a recording."""
