"""Drive-test logs, as phones and spreadsheets save them, to one table of valid records."""

from .read import Log, read_log

__all__ = ["Log", "read_log"]
