"""The release, as in pyproject.toml. Asking importlib.metadata would slow every import."""

__version__ = "0.1.0"
