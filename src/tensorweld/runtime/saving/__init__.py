"""The `.twm` format, which `docs/deployment.md` describes."""
