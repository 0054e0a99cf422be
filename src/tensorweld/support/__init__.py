"""What every layer uses: errors, hashes, and a cached property."""
