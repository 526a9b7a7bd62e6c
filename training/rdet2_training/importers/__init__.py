"""Turns other libraries' detectors into R(Det)² checkpoints with the same outputs.

Each importer fills a model with a plain head; `graft` then makes that head a tree.
"""
