"""The table of evidence, and the one decision on what runs unattended."""
