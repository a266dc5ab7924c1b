"""The batch job: read, featurize, train, report. Only its command line is public."""
