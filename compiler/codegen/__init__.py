"""From one primitive and a schedule to a shader."""
