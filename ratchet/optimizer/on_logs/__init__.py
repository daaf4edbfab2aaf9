"""`optimize --backtest`: the search and the gate on logged conversations alone."""
