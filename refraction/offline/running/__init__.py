"""Running a job over rows: in chunks, on several cores or a cluster, and on from where it stopped."""
