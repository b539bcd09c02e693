"""Side-by-side measurements on a real broker: `make bench`."""
