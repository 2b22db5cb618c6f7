"""The tabular algorithms, and the tables, policies and schedules that they share."""
