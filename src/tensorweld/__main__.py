"""`python -m tensorweld`."""

from tensorweld.cli.main import main

if __name__ == "__main__":
    main()
