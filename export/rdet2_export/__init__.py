"""Folds a trained model, lowers it to ONNX for each target, and proves the result against PyTorch."""
