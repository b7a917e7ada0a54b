"""The tool loop: its state, its drivers and its record."""
