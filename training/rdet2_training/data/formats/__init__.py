"""One reader a label format. Each `read` gives a `Listing`, or None if the folder holds nothing in its format."""
