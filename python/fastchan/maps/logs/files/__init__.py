"""Files, folders and archives to tables, with a module for each format."""

from .containers import Label, read_tables
from .delimited import Layouts

__all__ = ["Label", "Layouts", "read_tables"]
