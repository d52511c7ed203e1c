"""Reading and writing slides, tissue masks and annotation files."""
