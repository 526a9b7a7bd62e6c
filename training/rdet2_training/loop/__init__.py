"""Training: `train` drives a `Learner` through the batches, and a `Run` keeps what comes of it on disk."""
