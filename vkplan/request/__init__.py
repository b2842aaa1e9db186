"""Users' options, checked and frozen once. Only `compilation` imports the compiler."""
