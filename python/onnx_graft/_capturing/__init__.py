"""The parts of `graft capture` that need torch, transformers and Mobius."""
