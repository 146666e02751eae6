"""Where a value is used, read from the syntax alone.

The interpreter shows what happens on the paths that it follows, which is enough for a finding. A
fix has to hold on every path and for every caller, so these err towards seeing too many uses.
"""
