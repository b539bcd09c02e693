"""Storing offsets in a consumer group, together with the records that batches send."""
