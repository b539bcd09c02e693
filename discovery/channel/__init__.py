"""The bounded, transactional hand-off from the reader thread to the application."""

from discovery.channel.channel import Channel
from discovery.channel.lane import Lane, Parcel
from discovery.channel.notices import Notice

__all__ = ["Channel", "Lane", "Notice", "Parcel"]
