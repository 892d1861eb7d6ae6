"""Turns a schema, regex, EBNF, catalogue or conversation into a matcher, and judges validity.

A schema is simplified (`schema/`), written as EBNF (`schema_grammar`), placed in a turn's grammar
(`tags`) and compiled by xgrammar (`grammars`). Rules that are too costly as EBNF narrow xgrammar's
masks instead (`any_order`, `matcher`).

Only `grammars`, `matcher` and `any_order` may import torch or xgrammar.
"""
