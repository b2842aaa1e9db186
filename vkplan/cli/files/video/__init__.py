"""Video, through PyAV. Nothing imports these files until there is a video, since PyAV is an extra."""
