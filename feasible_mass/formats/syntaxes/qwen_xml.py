"""An XML element for each argument, as Qwen3.5 and Qwen3-Coder write it.

A string has no quotes, so only the schema tells "5" from 5.
"""

from feasible_mass.formats.notated import NotatedSyntax
from feasible_mass.formats.notation import LOOSE_JSON, PYTHON, Members

SYNTAX = NotatedSyntax(
    "qwen_xml",
    "<tool_call>",
    "</tool_call>",
    separator="\n",
    vllm_parser="qwen3_coder",
    before_name="<tool_call>\n<function=",
    after_name=">\n",
    arguments=Members("", "</function>", "", ">\n", "<parameter=", "\n</parameter>\n"),
    after_arguments="\n</tool_call>",
    notations=(LOOSE_JSON, PYTHON),
)
