"""Finding masts and azimuths from a log, and checking a list of sites against them."""
