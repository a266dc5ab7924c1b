"""The outputs of a run: results.json, a table in the terminal and as CSV, charts, and one HTML page."""
