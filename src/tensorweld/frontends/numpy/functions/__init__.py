"""The array functions, by family. Importing a module registers its `np.*` overrides."""
