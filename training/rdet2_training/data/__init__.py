"""From a folder of labelled images to training batches.

A reader in `formats` lists what the labels say; `verify` holds that against the images; `dataset` picks the reader and
keeps the result, each `split` as flat arrays. Only `augment` and `batches` serve training alone, and need torch.
"""
