"""A GPU and its simulator: memory, launches and library calls."""

INSTALL_ADVICE = 'install the cuda extra: pip install ".[cuda]" in tensorweld\'s folder'
