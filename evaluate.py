"""The same as `vqa-evaluate`. Try --help."""

from vqa.cli.evaluate import main

if __name__ == "__main__":
    main()
