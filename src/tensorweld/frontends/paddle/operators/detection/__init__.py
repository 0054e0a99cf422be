"""The ops of object detectors."""
