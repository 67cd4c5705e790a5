"""The built-in layers. Channels come last, and tensors are laid out as in ccv."""
