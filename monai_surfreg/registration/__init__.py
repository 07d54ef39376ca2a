"""Registration of volumes in plain torch. A stage is ``(moving, fixed, mapping) -> mapping``."""
