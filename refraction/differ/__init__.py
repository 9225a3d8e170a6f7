"""Shows a repair: as edits and questions, as an ndiff view, and as feedback for the model."""
