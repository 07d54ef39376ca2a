"""The configs of both bundles, installed as ``monai_surfreg.bundles``."""
