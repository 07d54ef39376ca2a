"""What happens between the command line and the first component of a config."""

from monai_surfreg.launch.start import start_bundle

__all__ = ["start_bundle"]
