"""What the user is handed: pictures, pages and GIS files."""
