"""The persistent record of requests and spend."""
