"""The same as `vqa-extract`. Try --help."""

from vqa.cli.extract import main

if __name__ == "__main__":
    main()
