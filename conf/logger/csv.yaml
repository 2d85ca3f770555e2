# Only the run's log/metrics.csv, which is always written.
name: csv
