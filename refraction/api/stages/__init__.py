"""The stages of a repair. Each adds its edits and questions to one revision of the sequence."""
