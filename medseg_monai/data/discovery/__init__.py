"""Discovery of cases in a directory, a CSV listing or a datalist. Nothing here depends on a particular dataset."""
