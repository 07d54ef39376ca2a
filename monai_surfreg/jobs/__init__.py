"""What the ``surfreg`` command and the bundles share: options, the run folder, and the loop over cases."""
