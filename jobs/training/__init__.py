"""From stored features and training labels to a logistic regression."""
