"""`torch.export` archives. PyTorch's own loader unpickles and evaluates what they hold, so it is not used."""
