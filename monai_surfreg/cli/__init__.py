"""The ``surfreg`` command. It never imports MONAI, and imports torch only once there is work to do."""
