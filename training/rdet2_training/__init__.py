"""Models, the tree head, data readers, the training loop and evaluation."""
