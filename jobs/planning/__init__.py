"""From a request to a plan: what to build, keep and delete, and the estimated cost."""
