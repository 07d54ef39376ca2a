"""``python -m monai_surfreg``, which is the ``surfreg`` command."""

from monai_surfreg.cli.main import main

if __name__ == "__main__":
    main()
