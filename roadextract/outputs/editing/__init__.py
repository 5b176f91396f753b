"""Writers that copy a user's layer and apply row edits to the copy, one module for each format."""
