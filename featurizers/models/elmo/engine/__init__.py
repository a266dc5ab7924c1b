"""ELMo's arithmetic on CPUs and GPUs."""
