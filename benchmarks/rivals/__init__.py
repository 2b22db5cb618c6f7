"""What a practised user writes by hand, for fastrl to be timed against."""
