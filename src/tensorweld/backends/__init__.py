"""Back ends. Each is a package that implements `protocol.Backend`, and has an entry in `table.py`."""
