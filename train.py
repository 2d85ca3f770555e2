"""The same as `vqa-train`. Try --help."""

from vqa.cli.train import main

if __name__ == "__main__":
    main()
