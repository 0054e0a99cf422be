"""Arrays in a device's memory."""
