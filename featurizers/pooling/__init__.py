"""From word vectors to one vector for each text, and from a score back to the words."""
