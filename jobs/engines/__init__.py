"""Where work runs: on Ray, or in this process."""
