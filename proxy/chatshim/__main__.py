"""`python -m chatshim`."""

from chatshim.cli import main

main()
