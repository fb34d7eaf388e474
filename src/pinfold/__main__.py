"""`python -m pinfold`."""

from pinfold.cli.main import main

if __name__ == "__main__":
    main()
