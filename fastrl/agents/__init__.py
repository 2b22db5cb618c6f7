"""The agents: their options, schedules, histories and files."""
