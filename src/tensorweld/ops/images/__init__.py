"""Ops over images: sliding windows, convolutions, pools and boxes."""
