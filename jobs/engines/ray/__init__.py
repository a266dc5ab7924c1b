"""The Ray boundary. Stages hand it plain callables and items, and know nothing else of Ray."""
