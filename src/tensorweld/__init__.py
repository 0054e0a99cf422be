"""tensorweld: a tensor compiler."""
