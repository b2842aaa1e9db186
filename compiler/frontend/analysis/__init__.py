"""What is known of shapes and values while a model is imported."""
