"""Saved programs: `.twm` files, whose format `docs/deployment.md` describes."""
