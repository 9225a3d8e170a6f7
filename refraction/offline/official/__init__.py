"""NESTFUL's own five figures, with the quirks of its scorer, so that they can stand beside published ones."""
