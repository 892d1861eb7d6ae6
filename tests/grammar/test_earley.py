import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feasible_mass.grammar.answer_forms import recogniser
from feasible_mass.grammar.grammars import ebnf_accepts

PATTERNS = st.recursive(
    st.sampled_from(["a", "b", "[ab]", "[^a]", "c?"]),
    lambda inner: (
        st.builds(
            "(?:{}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}", "{1,3}", "{2,}"])
        )
        | st.builds("(?:{}|{})".format, inner, inner)
        | st.builds("{}{}".format, inner, inner)
    ),
    max_leaves=5,
)
GRAMMARS = [
    'root ::= "a" root "b" | ""',
    'root ::= item ("c" item)*\nitem ::= [ab]{1,2} # a comment',
    'root ::= empty empty "a" root? \nempty ::= "b"*',
]


@given(PATTERNS, st.lists(st.text("abc", max_size=6), min_size=8, max_size=8))
def test_a_regex_is_judged_as_python_judges_it(pattern, texts):
    for text in texts:
        assert recogniser(pattern, None).accepts(text) == bool(re.fullmatch(pattern, text))


@pytest.mark.parametrize("ebnf", GRAMMARS)
@given(text=st.text("abc", max_size=5))
def test_ebnf_is_judged_as_xgrammar_judges_it(ebnf, text):
    assert recogniser(None, ebnf).accepts(text) == ebnf_accepts(ebnf, text)


def test_a_pattern_that_backtracks_without_end_is_judged():
    assert not recogniser("(a+)+b", None).accepts("a" * 80)
