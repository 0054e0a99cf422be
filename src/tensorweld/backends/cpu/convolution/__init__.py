"""What convolutions and pools need beyond products."""
