"""Drive-test logs, as phones and spreadsheets save them, to one table of valid records."""
