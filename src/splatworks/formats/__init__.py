"""Files that Splatworks reads and writes."""
