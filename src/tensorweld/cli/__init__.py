"""The `tensorweld` command."""
