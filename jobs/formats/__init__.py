"""Read files of each supported format as Arrow tables, and write tables back."""
