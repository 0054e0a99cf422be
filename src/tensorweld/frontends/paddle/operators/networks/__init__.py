"""The layers of networks, other than those for images."""
