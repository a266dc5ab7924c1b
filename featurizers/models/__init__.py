"""The `Model` interface, the registry, and a module or package for each model type."""
