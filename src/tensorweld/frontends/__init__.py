"""Front ends. Each only builds graph IR."""
