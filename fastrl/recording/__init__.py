"""Recording a Python env, so that compiled code can replay its steps. See `docs/recording.md`."""
