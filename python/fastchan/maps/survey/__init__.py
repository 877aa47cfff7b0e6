"""What each row of a log is: its copies, its pass, its role and its floor."""
