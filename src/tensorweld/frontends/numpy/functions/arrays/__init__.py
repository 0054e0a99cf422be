"""Functions that make arrays, or move their elements without computing with them."""
