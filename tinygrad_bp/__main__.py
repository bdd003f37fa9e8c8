"""`python -m tinygrad_bp`: the same as the `tinygrad-bp` command."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
