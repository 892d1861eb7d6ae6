"""`mix`: builds the general adapters' training data.

Seal-Tools and ACEBench have few single calls, few repeated calls and almost no rows without a
call. `requests` cuts them into requests for one tool each, `variants` and `restyle` vary those, and
`build` assembles the examples. The labels are derived by rule, so some are wrong.
"""
