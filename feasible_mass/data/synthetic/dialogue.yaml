# What turns the tools of assistant.yaml into conversations. All of it is made up, and model-written.
# The user's wordings are dealt out among the splits, so that none stands in two.
#
#   lacks    a required argument, the question for it, and how its value is said alone
#   opens    requests that leave it out
#   again    an argument that "the same for" may change
#   returns  what the result holds besides success: each field's kind, and other names for it
#   report   the result in words
tools:
  set_light:
    lacks: [room, "Which room?", "the {}"]
    opens:
      - turn {state} the light
      - switch the lights {state}
      - put the light {state}
      - lights {state}
      - I want the lamp {state}
      - flip the lights {state}
      - switch {state} a lamp
      - get the lights {state}
      - make the lighting go {state}
      - turn the lamps {state}
    again: room
    report: "The {room} light is now {state}."
  set_thermostat:
    lacks: [degrees, "How many degrees?", "{} degrees"]
    opens: [set the thermostat, change the temperature, adjust the thermostat, I want another temperature indoors, set the temperature at home, change the thermostat, make it warmer in here, turn the thermostat down, pick a new temperature for the house, alter the heating]
    report: "The thermostat is set to {degrees} degrees."
  set_timer:
    lacks: [minutes, "For how many minutes?", "{} minutes"]
    opens: [set a timer, start a countdown, I need a timer, start a timer for me, put a timer on, begin a countdown, time something for me, give me a countdown, count down for me, make a new timer]
    report: "Your timer is set for {minutes} minutes."
  set_alarm:
    lacks: [time, "For what time?", "{}"]
    opens: [set an alarm, wake me up, I need an alarm, add a wake-up call, set my alarm clock, schedule an alarm, get me out of bed tomorrow, add an alarm, make the clock ring, create a new alarm]
    report: "Your alarm is set for {time}."
  play_song:
    lacks: [title, "Which song title?", "{}"]
    opens: [play a song, put on some music, I want to hear a song, start a track, play something, play me a tune, let me listen to some music, put a song on, stream a track, get some music playing]
    report: "I started {title}."
  get_weather:
    lacks: [city, "For which city?", "{}"]
    opens: [what is the weather like, get the forecast, tell me the weather, check if it will rain, "what's the weather", look up the forecast, give me a weather report, how is the weather, find out how warm it will be, show me the outlook]
    again: city
    returns:
      degrees: [2..34, temperature, temp]
      sky: [sunny/cloudy/rainy/windy/foggy/clear/stormy, condition, forecast]
    report: "It is {sky} in {city}, at {degrees} degrees."
  send_message:
    lacks: [contact, "Who should get it?", "{}"]
    opens:
      - send "{text}"
      - send a text saying "{text}"
      - send a message that says "{text}"
      - text "{text}"
      - write "{text}" in a text
      - get a text out reading "{text}"
      - message somebody "{text}"
      - send off "{text}"
      - write a message with the words "{text}"
      - pass on "{text}"
    again: contact
    report: "I sent your message to {contact}."
  add_to_list:
    lacks: [item, "Which item?", "{}"]
    opens: [add something to the shopping list, put an item on my list, I have something for the grocery list, add to my shopping list, note something that we need to buy, update the shopping list, put something on the list, add a thing to the groceries, write something on my shopping list, my list needs one more item]
    again: item
    report: "I added {item} to your list."
  convert_money:
    lacks: [target, "Into which target currency?", "{}"]
    opens:
      - convert {amount} {source}
      - exchange {amount} {source}
      - change {amount} {source}
      - I want to convert {amount} {source}
      - convert my {amount} {source} for me
      - I have {amount} {source} to exchange
      - work out what {amount} {source} is worth
      - change my {amount} {source}
      - do a conversion of {amount} {source}
      - exchange {amount} {source} for another currency
    again: target
    returns:
      total: [4.10..950.00, result, converted]
    report: "{amount} {source} is {total} {target}."
  find_route:
    lacks: [place, "Where to?", "{}"]
    opens: [find a route, give me directions, show me the way, start the navigation, I need directions, plan my trip, navigate for me, find me the way, guide me somewhere, map a route]
    again: place
    returns:
      minutes: [5..95, duration_minutes, eta_minutes]
    report: "It takes {minutes} minutes to reach {place}."
  translate:
    lacks: [language, "Into which language?", "{}"]
    opens:
      - translate "{text}"
      - give me a translation of "{text}"
      - I need "{text}" translated
      - translate the phrase "{text}"
      - can you translate "{text}"
      - find a translation for "{text}"
      - put "{text}" into another language
      - translate "{text}" for me
      - tell me how to say "{text}"
      - get "{text}" translated
    again: language
    returns:
      translation: [foreign, text, result]
    report: 'In {language} it is "{translation}".'
  book_table:
    lacks: [guests, "For how many guests?", "{} people"]
    opens:
      - book a table at {restaurant}
      - make a reservation at {restaurant}
      - reserve a table at {restaurant}
      - get us a table at {restaurant}
      - we want dinner at {restaurant}
      - book {restaurant}
      - hold some seats at {restaurant}
      - ask {restaurant} for a table
      - arrange a meal at {restaurant}
      - reserve {restaurant} for us
    report: "Your table for {guests} at {restaurant} is booked."

# They stand for translations, and are not those of any phrase here.
foreign: a presto | guten Abend | hasta luego | merci bien | todo listo | bis morgen | va bene | à bientôt | muchas gracias | alles klar | buona notte | de nada
successes: ['{"ok": true}', '{"status": "success"}', '{"success": true}', OK, Done., '{"status": "ok"}']
failures: ['{{"error": "{}"}}', '{{"ok": false, "error": "{}"}}', "Error: {}"]
causes: [the service is offline, the request timed out, no connection, permission denied, the server is busy, the device is not responding, too many requests, the account is locked, nothing was found, try again later]
apology: "Sorry, that failed: {}."
welcome: You're welcome.

answers: ["{}", "{}.", "Say {}.", "{}, please.", "Make it {}.", "Let it be {}.", "Oh, {}.", "{}, I think.", "Go with {}.", "I'd like {}."]
corrections:
  - Actually, make it {}.
  - No, I meant {}.
  - Sorry, I meant to say {}.
  - Change that to {}.
  - Wait, {} instead.
  - Oops, it should be {}.
  - Make that {}.
  - Hmm, better make it {} instead.
  - That was wrong, use {}.
  - Sorry, {}, not that.
repeats:
  - Do the same for {}.
  - And {}?
  - The same again for {}.
  - What about {}?
  - "{} too."
  - Now for {} as well.
  - Also {}, please.
  - And how about {}?
  - Same for {}.
  - Do that for {} too.
joins: [" and ", ", and also ", ", and after that ", ", then ", " and then ", "; also ", ". Also, ", " and also ", ", plus ", ", and "]
thanks: [Thanks!, Thank you., "Great, thank you!", "Perfect, thanks.", Cheers., Many thanks., "Thanks, that's all.", Thanks a lot., Lovely., "OK, thanks."]
