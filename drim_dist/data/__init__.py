"""From an event log to a prepared dataset."""
