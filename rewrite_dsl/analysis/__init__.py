"""What is known of a value: schemas, targets, element types, shapes and constants."""
