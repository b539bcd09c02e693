"""The demo: a scenario that runs on a connector's demo cluster, its tally and a view of that."""
