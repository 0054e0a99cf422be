"""What the disk cache holds."""
