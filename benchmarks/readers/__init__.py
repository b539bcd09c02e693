"""The programs that are measured, each in a process of its own.

Every one reads a `Job`'s topics from their start, makes one Python call for each value, and
hands the values to a sink. Each imports its library itself, so start-up times are its own.
"""
