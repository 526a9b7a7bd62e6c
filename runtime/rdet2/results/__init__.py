"""From a user's files to what is written about them.

`stream.detect_files` yields one result for each image or video frame. Each writer takes such a stream and passes it
on, so that any set of them forms one pipeline, in constant memory. Closing a writer finishes its files.
"""
