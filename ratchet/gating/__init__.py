"""Two arms in, a verdict out: copies, the sequential test, guardrails and the ledger.

A caller fixes a `holdout.HoldoutPlan`, and gives it to `look.take_look` with two agents and a
`trials.Evaluator` that runs them. `write_up.write_up` makes the record, a `holdout_result.HoldoutResult`.
"""
