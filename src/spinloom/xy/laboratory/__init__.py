"""To the laboratory and back: tables to wire, schedules to run, and measured phases to decode."""
