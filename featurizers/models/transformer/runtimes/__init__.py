"""The libraries that run a transformer's layers."""
