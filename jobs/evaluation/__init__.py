"""From scores to intervals, comparisons and a recommendation."""
