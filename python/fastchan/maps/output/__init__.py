"""What the user is handed: pictures, rasters and figures."""
