"""Matrix products and attention: register tiles, packing and cache blocks."""
