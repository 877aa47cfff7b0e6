"""Which tones are sounded, and with what."""
