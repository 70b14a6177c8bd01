"""Sources that consist of several files: directories, built-in graphs and OGB data sets."""
