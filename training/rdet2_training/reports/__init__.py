"""Self-contained HTML pages: on a model's accuracy, on a run, and on a data set's labels."""
