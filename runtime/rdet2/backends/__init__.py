"""Back ends: each module's `load` turns a bundle into a `Backend`. `choice` says which one to use."""
