"""The native code that all programs in a process share: a core that does not know Python, and a bridge on top."""
