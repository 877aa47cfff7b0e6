"""Measuring a channel from its SRS."""
