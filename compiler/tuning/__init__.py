"""Choosing schedules by timing them on the device, and keeping what was found."""
