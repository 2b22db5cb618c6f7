"""Who learns: agents, their schedules, the batch functions and saving."""
