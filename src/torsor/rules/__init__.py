"""Path rules: a budgeted path search, rule mining, and the paths that support a triple."""
