"""Where a model's files come from: this machine, an object store, the Hugging Face hub or a web server."""
