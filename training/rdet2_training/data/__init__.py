"""From a folder of labelled images to training batches.

A reader (coco, voc, yolo) lists what the labels say; `verify` holds that against the images; `dataset` picks the
reader and keeps the result. Only `augment` and `batches` serve training alone.
"""
