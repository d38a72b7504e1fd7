"""Metering a command from outside, for `fedgauge run`. It needs Linux."""
