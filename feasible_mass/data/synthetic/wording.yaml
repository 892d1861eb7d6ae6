# How drafted requests are worded. All of it is model-written English.
verbs: >-
  activate add adjust answer archive ask assign block book browse buy calculate call cancel change check
  close compute confirm connect convert copy count create decrease delete dim disable display download
  draft edit email enable end exchange fetch file filter find forward generate get give help increase
  invite list locate lock log look lower make mark message move mute navigate note notify open order
  pause pay place plan play post print put query raise rate read record register remind remove rename
  reorder replace reply report request reserve reset restart resume retrieve return run save schedule
  search send set share show skip start stop submit summarize switch take tell text track transfer
  translate turn unlock update upload verify view wake write
# Around an order, such as "play a song".
orders: ["{}", "{}", "please {}", "can you {}?", "could you {}?", "could you please {}?", "I need you to {}", "{} please", "{}, please", "go ahead and {}", "would you {}?", "just {}", "{} for me", "pls {}"]
# The same, where the user may be the one who acts. It does not suit "tell me".
wishes: ["I want to {}", "I'd like to {}", "I would like to {}", "I need to {}", "help me {}", "can I {}?", "let's {}"]
openings: ["hey, ", "hi, ", "ok ", "okay, ", "um, ", "uh ", "so ", "hello, ", "quick one: ", "right, "]
closings: [", thanks", " thank you", " please", " thx", ", if you can"]
fillers: [um, uh, like, er]
# Phrases that can open the same request.
synonyms:
  - [find, look up, search for, look for, find me, locate]
  - [show me, give me, get me, show, pull up]
  - [book, reserve]
  - [play, put on, let me hear]
  - [turn, switch]
  - [create, set up]
  - [delete, remove]
  - [start, begin]
  - [what is, "what's", whats, tell me]
  - [how is, "how's"]
  - [i want to, i wanna, "i'd like to", i would like to, i need to, i wish to]
  - [i want, i need, "i'd like", i would like]
  - [can you, could you, will you, would you]
  - [will it be, is it going to be, is it gonna be]
  - [will it, is it going to]
  - [i am, "i'm"]
  - [are there, are there any]
lookups: ["what is {}?", "what's {}?", "tell me {}", "show me {}", "I need {}", "look up {}", "check {}"]
# How a value of this pool is brought in, if its argument's name says nothing more.
leads: {city: in, country: in, room: in the, language: in, currency: in, colour: in, date: "on", time: at, instant: at, venue: at, street: at, landmark: near, person: for, company: for, email: for, title: called, topic: about, sentence: saying, task: to, product: for, dish: for}
named_leads: {origin: from, source: from, departure: from, sender: from, destination: to, target: to, recipient: to, payee: to, assignee: to, artist: by, author: by}
units: seconds minutes hours days weeks months years nights guests people passengers seats degrees percent items results tickets
# Tools that stand for a move in the conversation, by a word of their name.
moves:
  greeting greet hello welcome: [hello, hi, hi there, good morning, hey, good afternoon, "hello, anyone there?", good evening, hey there]
  goodbye bye farewell: [bye, goodbye, see you, "that's all, bye", I have to go, talk to you later, "nothing else, goodbye", have a nice day]
  thank thanks gratitude: [thanks, thank you, thanks a lot, "great, thank you", much appreciated, many thanks, "perfect, thanks", cheers]
  unclear unknown fallback unsupported: [hmm, I don't know, "what?", "er, the thing", never mind that, you know what I mean, do the thing, "wait, uh", it's about that stuff]
  human operator representative: [let me talk to a person, I want to speak to a human, get me an agent, "can I talk to someone?", put me through to a real person, I need a representative]

# For a teacher: a word, and a wish that no tool can serve if none of them has that word.
near_misses:
  invent: asks who was the first to invent something
  history: asks about the history of something
  joke: asks for a joke
  poem: asks for a poem
  explain: asks the assistant to explain how something works
  opinion: asks for the assistant's own opinion
  spell: asks how to spell a word
  repair: asks how to repair something
  complain: wants to complain to the maker
  learn: asks where to learn more

answers: ["{}", "{}", "{}.", "{}, please", "oh, {}", "make it {}", "it's {}", "let's say {}"]
corrections: ["Actually, make it {}.", "no, I meant {}", "Sorry, I meant {}.", "change that to {}", "wait, {} instead", "make that {}", "Oops, it should be {}.", "no, {}"]
# For a value that could be several arguments'.
named_corrections: ["{new}, not {old}", "sorry, {new} instead of {old}", "Change {old} to {new}.", "I meant {new}, not {old}."]
joins: [" and ", ", and also ", ", then ", " and then ", ". Also, "]
results: [['{"ok": true}', "Here is the result: ok: true"], ['{"status": "success"}', Done.], [OK, "Here is the result: OK"]]
