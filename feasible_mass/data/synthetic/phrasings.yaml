# What surrounds a request, what joins two of them, and what is said when no tool fits.
train:
  frames:
    - "{}."
    - "Please {}."
    - "Can you {}?"
    - "I need you to {}."
    - "Hi, could you {}?"
    - "{}, thanks."
    - "Go ahead and {}."
  joins: [", and also ", ", then ", "; after that, "]
  refusals:
    - None of my tools can do that.
    - I don't have a tool for that.
    - Sorry, that is outside what these tools do.
test:
  frames:
    - "Would you be able to {}?"
    - "Quick one: {}."
    - "When you get a moment, {}."
    - "It would help if you could {}."
    - "Next on my list: {}!"
  joins: [", and while you are at it ", "; as well as that, "]
  refusals:
    - No tool here fits that request.
