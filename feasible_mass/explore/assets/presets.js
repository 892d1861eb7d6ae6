
const PERSON = "Alice is 30 years old. Give her name and age as JSON.";
const PRESETS = {
  schema: {
    prompt: PERSON,
    grammar: `{
  "type": "object",
  "properties": {
    "name": {"type": "string"},
    "age": {"type": "integer"}
  },
  "required": ["name", "age"]
}`,
  },
  tools: {
    prompt: "How warm is it in Lisbon, in kelvin?",
    grammar: `[{
  "name": "get_weather",
  "description": "The weather in a city.",
  "parameters": {
    "type": "object",
    "properties": {
      "city": {"type": "string"},
      "unit": {"enum": ["celsius", "fahrenheit"]}
    },
    "required": ["city"]
  }
}]`,
  },
  regex: {
    prompt: "On what date did people first land on the Moon?",
    grammar: "(19|20)[0-9]{2}-[01][0-9]-[0-3][0-9]",
  },
  ebnf: {
    prompt: "Write a sum that equals 12.",
    grammar: `root ::= sum " = " number
sum  ::= term (" + " term)+
term ::= number | "(" sum ")"
number ::= [0-9]{1,3}`,
  },
};
