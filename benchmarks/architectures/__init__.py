"""The models that no library offers. Layers draw their weights as they are made, so their order is part of each."""
