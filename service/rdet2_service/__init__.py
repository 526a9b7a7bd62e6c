"""The HTTP service. An image goes: upload → decode (threads) → batcher → one graph → JSON."""
