"""ELMo on an engine of our own. Only `network` imports Keras, and only `module` imports TensorFlow."""
