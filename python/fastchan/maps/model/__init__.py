"""The models of a network, fitted to a survey."""
