"""Loads plans and runs them. Knows no operator and never imports the compiler."""
