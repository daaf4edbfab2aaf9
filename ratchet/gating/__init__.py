"""Two arms in, a verdict out: copies, the sequential test, guardrails and the ledger."""
