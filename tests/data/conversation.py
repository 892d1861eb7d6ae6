"""One conversation, as each format writes it."""

import json

from feasible_mass.core.records import Call, Example
from feasible_mass.data.messages import assistant_turn

SYSTEM, ASKED, REPLY = "Be brief.", "Oslo and Saint John's?", "Rain, then fog."
VALUES = [{"city": "2024-01-31", "days": 1}, {"city": 'Saint John\'s "é"', "type": 1e-12}]
RESULTS = ['{"sky": "rain"}', "fog"]
PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}, "type": {"type": "number"}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
NAMED = {"name": "sky.get", "description": "Weather."}
FUNCTION = NAMED | {"parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALLS = [{"name": "sky.get", "arguments": values} for values in VALUES]
AS_TEXT = [call | {"arguments": json.dumps(call["arguments"])} for call in CALLS]


def said(role, content, **more):
    return {"role": role, "content": content, **more}


OPENING = [said("system", SYSTEM), said("user", ASKED)]
CALLED = assistant_turn([Call(**call) for call in CALLS])
MESSAGES = [*OPENING, CALLED, *(said("tool", each) for each in RESULTS), said("assistant", REPLY)]
EXAMPLES = [
    Example("a#1", OPENING, TOOLS, [Call(**call) for call in CALLS]),
    Example("a#2", MESSAGES[:-1], TOOLS, [], REPLY),
]

OPENAI = [
    said("developer", SYSTEM),
    said("user", [{"type": "text", "text": ASKED}]),
    said("assistant", None, tool_calls=[{"id": f"c{n}", "function": AS_TEXT[n]} for n in (0, 1)]),
    *(said("tool", RESULTS[n], tool_call_id=f"c{n}") for n in (1, 0)),
    said("assistant", REPLY),
]
ITEMS = [
    said("user", [{"type": "input_text", "text": ASKED}], type="message"),
    {"type": "reasoning", "summary": []},
    *({"type": "function_call", "id": "fc", "call_id": f"c{n}"} | AS_TEXT[n] for n in (0, 1)),
    *({"type": "function_call_output", "call_id": f"c{n}", "output": RESULTS[n]} for n in (1, 0)),
    said("assistant", [{"type": "output_text", "text": REPLY}], type="message"),
]
USES = [{"type": "tool_use", "id": f"c{n}", "name": "sky.get", "input": VALUES[n]} for n in (0, 1)]
BLOCKS = [{"type": "tool_result", "tool_use_id": f"c{n}", "content": RESULTS[n]} for n in (0, 1)]
HERMES_SYSTEM = (
    f"{SYSTEM} You are a function calling AI model. Signatures stand in <tools></tools> tags.\n"
    f'<tools>\n{json.dumps(TOOLS)}\n</tools>\nWrite:\n<tool_call>\n{{"name": <name>}}\n</tool_call>'
)
GLAIVE_CALLS = " ".join(
    f"""<functioncall> {{"name": "sky.get", "arguments": '{call["arguments"]}'}}"""
    for call in AS_TEXT
)


def turns(*pairs):
    return [{"from": speaker, "value": value} for speaker, value in pairs]


def tagged(tag, texts):
    return "\n".join(f"<{tag}>\n{text}\n</{tag}>" for text in texts)


RECORDS = {
    "trl": {"messages": MESSAGES, "tools": json.dumps(TOOLS)},
    "openai": {"messages": OPENAI, "tools": TOOLS},
    "responses": {
        "instructions": SYSTEM,
        "input": ITEMS,
        "tools": [{"type": "function", "strict": False} | FUNCTION, {"type": "web_search"}],
    },
    "anthropic": {
        "system": [{"type": "text", "text": SYSTEM}],
        "messages": [OPENING[1], said("assistant", USES), said("user", BLOCKS), MESSAGES[-1]],
        "tools": [NAMED | {"input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}}],
    },
    "vercel": {
        "messages": [
            *OPENING,
            said(
                "assistant",
                [
                    {
                        "type": "tool-call",
                        "toolCallId": f"c{n}",
                        "toolName": "sky.get",
                        "input": VALUES[n],
                    }
                    for n in (0, 1)
                ],
            ),
            said(
                "tool",
                [
                    {
                        "type": "tool-result",
                        "toolCallId": f"c{n}",
                        "toolName": "sky.get",
                        "output": {"type": "text", "value": RESULTS[n]},
                    }
                    for n in (1, 0)
                ],
            ),
            MESSAGES[-1],
        ],
        "tools": TOOLS,
    },
    "ms-swift": {
        "messages": [
            *OPENING,
            said("tool_call", f"<think>\nBoth.\n</think>\n\n{json.dumps(CALLS[0])}"),
            said("tool_call", json.dumps(CALLS[1])),
            *(said("tool_response", each) for each in RESULTS),
            said("assistant", f"<think>So.</think>\n{REPLY}", loss=True),
        ],
        "tools": json.dumps(TOOLS),
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": SYSTEM}]},
        "contents": [
            {"parts": [{"text": ASKED}]},
            {
                "role": "model",
                "parts": [
                    {"text": "Both.", "thought": True},
                    *({"functionCall": {"name": "sky.get", "args": v}} for v in VALUES),
                ],
            },
            {
                "role": "user",
                "parts": [
                    {"function_response": {"name": "sky.get", "response": each}, "text": None}
                    for each in (json.loads(RESULTS[0]), RESULTS[1])
                ],
            },
            {"role": "model", "parts": [{"text": REPLY}]},
        ],
        "tools": [{"functionDeclarations": [FUNCTION]}, {"googleSearch": {}}],
        "generationConfig": {"temperature": 0},
    },
    "sharegpt": {
        "system": SYSTEM,
        "conversations": turns(
            ("human", ASKED),
            ("function_call", json.dumps(CALLS)),
            ("observation", json.dumps([json.loads(RESULTS[0]), RESULTS[1]])),
            ("gpt", REPLY),
        ),
        "tools": json.dumps([FUNCTION]),
    },
    "hermes": {
        "conversations": turns(
            ("system", HERMES_SYSTEM),
            ("human", ASKED),
            ("gpt", tagged("tool_call", [json.dumps(CALLS[0]), repr(CALLS[1])])),
            (
                "tool",
                tagged("tool_response", [RESULTS[0], '{"name": "sky.get", "content": "fog"}']),
            ),
            ("gpt", REPLY),
        )
    },
    "glaive": {
        "system": "SYSTEM: You are a helpful assistant with access to the following functions. "
        f"Use them if required -\n{json.dumps(FUNCTION, indent=4)}\n\n{SYSTEM}",
        "chat": f"USER: {ASKED}\n\n\nASSISTANT: {GLAIVE_CALLS} <|endoftext|>\n\n\n"
        + "".join(f"FUNCTION RESPONSE: {result}\n\n\n" for result in RESULTS)
        + f"ASSISTANT: {REPLY} <|endoftext|>\n\n\n",
    },
}
