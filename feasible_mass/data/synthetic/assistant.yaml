# A fixed set of tools, in the notation of tool_specs.py. All of it is made up, and model-written.
# Each list of `ask`, `frames` and `unserved`, and each pool of `values`, is dealt out among the
# splits, so that no entry stands in two. A clause has several wordings, which the splits share.
tools:
  set_light:
    about: Switch a room's light on or off.
    ask:
      - turn {state} the {room} light
      - switch the light {state} in the {room}
      - put the lamp in the {room} {state}
      - I want the {room} lights {state}
      - lights {state} in the {room}
      - flip {state} the lamp in the {room}
      - get the lights in my {room} turned {state}
      - make sure the light is {state} in the {room}
      - switch {state} the lamps of the {room}
      - have the {room} lighting go {state}
    with:
      room: room; The room, as the user names it
      state: on/off; The new state
  set_thermostat:
    about: Set the temperature at home.
    ask:
      - set the thermostat to {degrees} degrees
      - make it {degrees} degrees in here
      - change the temperature at home to {degrees}
      - bring the house to {degrees} degrees
      - I want {degrees} degrees indoors
      - adjust the thermostat so it reads {degrees}
      - keep the flat at {degrees} degrees
      - put the indoor temperature at {degrees}
      - turn the thermostat to {degrees}
      - aim for {degrees} degrees inside
    with:
      degrees: 15.0..27.0; In Celsius
      mode: heat/cool/eco; How to get there; in {} mode | using the {} setting | on {}
  set_timer:
    about: Start a countdown.
    ask:
      - set a timer for {minutes} minutes
      - start a {minutes} minute timer
      - count down {minutes} minutes
      - give me a countdown of {minutes} minutes
      - time {minutes} minutes for me
      - ring in {minutes} minutes
      - I need a timer that runs {minutes} minutes
      - let me know when {minutes} minutes are up
      - put {minutes} minutes on the timer
      - begin a countdown from {minutes} minutes
    with:
      minutes: 2..90; How long
      label: label; A name for the timer; called {} | and name it {} | labelled {}
  set_alarm:
    about: Set an alarm for a time of day.
    ask:
      - set an alarm for {time}
      - wake me at {time}
      - have the alarm go off at {time}
      - I need a {time} alarm
      - get me out of bed at {time}
      - add a wake-up call for {time}
      - make the clock ring at {time}
      - schedule an alarm at {time}
      - at {time}, sound the alarm
      - be sure that I am awake by {time}
    with:
      time: time; As HH:MM
      repeat: daily/weekdays/weekends; When it repeats; repeating {} | to repeat {} | and repeat it {}
  play_song:
    about: Play a song.
    ask:
      - play {title}
      - put on the song {title}
      - I want to hear {title}
      - start the track {title}
      - let me listen to {title}
      - queue up the song {title}
      - get {title} playing
      - stream the track called {title}
      - play the tune {title} for me
      - I feel like listening to {title}
    with:
      title: song; The song's title
      volume: 1..10; How loud; at volume {} | with the volume on {} | volume {}
  get_weather:
    about: Forecast the weather in a city.
    ask:
      - get the weather in {city}
      - tell me the forecast for {city}
      - check if it will rain in {city}
      - look up the {city} weather
      - find out how warm it will be in {city}
      - show me what the sky is doing in {city}
      - I want the outlook for {city}
      - give me a weather report for {city}
      - see whether {city} will be sunny
      - pull up the forecast that {city} has
    with:
      city: city; The city
      days: 2..14; How many days ahead; for the next {} days | over {} days | {} days ahead
      unit: celsius/fahrenheit; The unit; in {} | using {}
  send_message:
    about: Send a text message.
    ask:
      - text {contact} "{text}"
      - send "{text}" to {contact}
      - message {contact} saying "{text}"
      - tell {contact} "{text}"
      - write "{text}" in a text to {contact}
      - let {contact} know "{text}"
      - send {contact} a message that says "{text}"
      - drop {contact} a line with the words "{text}"
      - pass "{text}" on to {contact}
      - get a text to {contact} reading "{text}"
    with:
      contact: person; Who gets it
      text: sentence; The message, without quotation marks
  add_to_list:
    about: Add an item to the shopping list.
    ask:
      - add {item} to the shopping list
      - put {item} on my list
      - note that we need to buy {item}
      - remember {item} for the next shop
      - my shopping list needs {item}
      - write down {item} on the grocery list
      - include {item} in the groceries
      - jot down {item} for the supermarket
      - we are out of {item}, so list it
      - stick {item} on the list of things to buy
    with:
      item: grocery; What to buy
      quantity: 2..12; How many; quantity {} | {} of them | {} packs
  convert_money:
    about: Convert an amount between currencies.
    ask:
      - convert {amount} {source} to {target}
      - change {amount} {source} into {target}
      - work out {amount} {source} in {target}
      - tell me how many {target} I get for {amount} {source}
      - exchange {amount} {source} for {target}
      - find what {amount} {source} is worth in {target}
      - give me the value in {target} of {amount} {source}
      - calculate how much {amount} {source} makes in {target}
      - turn {amount} {source} into {target}
      - show {amount} {source} as {target}
    with:
      amount: 5..900; The amount
      source: USD=dollars/EUR=euros/GBP=pounds/JPY=yen; The currency that it is in
      target: USD=dollars/EUR=euros/GBP=pounds/JPY=yen; The currency wanted
  find_route:
    about: Find the way to a place.
    ask:
      - find a route to {place}
      - give me directions to {place}
      - show me the way to {place}
      - navigate to {place}
      - work out how I get to {place}
      - take me to {place}
      - plan my trip to {place}
      - guide me to {place}
      - I need to reach {place}
      - map the quickest way to {place}
    with:
      place: place; Where to go
      mode: car/bike/bus/train; How to travel; by {} | going by {} | on a {}
      avoid_tolls: bool; Keep off toll roads; avoiding tolls/tolls are fine | with no toll roads/toll roads allowed
  translate:
    about: Translate a phrase.
    ask:
      - translate "{text}" into {language}
      - tell me how to say "{text}" in {language}
      - put "{text}" into {language}
      - give me the {language} for "{text}"
      - I need "{text}" in {language}
      - write "{text}" in {language}
      - find a {language} translation of "{text}"
      - turn the phrase "{text}" into {language}
      - say "{text}" in {language}
      - show the {language} version of "{text}"
    with:
      text: sentence; The phrase, without quotation marks
      language: French/German/Spanish/Italian/Korean; The language wanted
  book_table:
    about: Reserve a table at a restaurant.
    ask:
      - book a table for {guests} at {restaurant}
      - reserve {restaurant} for {guests} people
      - get {guests} of us a table at {restaurant}
      - make a reservation at {restaurant} for {guests}
      - we want dinner for {guests} at {restaurant}
      - hold {guests} seats at {restaurant}
      - ask {restaurant} for a table that seats {guests}
      - arrange a meal at {restaurant} for a party of {guests}
      - book {restaurant} for {guests} guests
      - find room for {guests} diners at {restaurant}
    with:
      restaurant: restaurant; The restaurant's name
      guests: 2..12; How many people
      time: time; As HH:MM; at {} | starting at {} | arriving at {}

frames:
  - "{}."
  - "Please {}."
  - "Quick one: {}."
  - "{}"
  - "Hey, {}."
  - "Right, {}!"
  - "{}, thanks."
  - "When you get a moment, {}."
  - "Okay, {}, please."
  - "Next, {}. Cheers."

values:
  room: kitchen | hallway | study | garage | living room | attic | bedroom | bathroom | cellar | porch | nursery | dining room | office | guest room | pantry | laundry room | shed | basement | workshop | playroom
  label: pasta | laundry | tea | workout | nap | bread | eggs | homework | parking | rice | stretching | oven | pizza | meeting | face mask | paint drying | break | roast | dishwasher | yoga
  time: 05:30 | 06:45 | 08:00 | 09:15 | 11:30 | 13:05 | 14:45 | 16:20 | 18:00 | 19:30 | 22:10 | 07:10 | 06:05 | 20:15 | 12:40 | 21:00 | 07:55 | 17:35 | 10:25 | 18:50
  song: Paper Lanterns | Low Tide | Copper Sky | Night Ferry | Slow Orbit | Glass Hills | Under the Pines | Velvet Rain | Last Tram Home | Marigold | Salt and Smoke | Winter Radio | A Thousand Doors | Neon Harbour | Wild Honey Road | Driftwood | The Long Quiet | Fox in the Snow | Tin Roof Waltz | Ember | Half a Moon | Blue Caravan | River of Wires | Sunday Static | Little Comet | Amber Streets | Hollow Bells | Northbound | Kites Over Water | Second Spring
  city: Lisbon | Nairobi | Osaka | Denver | São Paulo | Tallinn | Cape Town | Hanoi | Zürich | Perth | Quito | Leeds | Montreal | Busan | Kraków | San Antonio | Accra | Bergen | Cusco | New Delhi | Dublin | Tbilisi | Auckland | Marseille | Kuala Lumpur | Toledo | Izmir | Buenos Aires | Ghent | Tucson
  person: Amara | Tomás | Mei Lin | Jonas | Priya | Olu | Freya | Hassan | Noor | Diego | Ingrid | Kenji | Zoë | Aunt Rosa | Marek | Tariq | Lucia | Grandpa | Yusuf | Anneke | Dr Okafor | Siobhan | Ravi | Elif | Mateo | Uncle Piet | Hana | Kofi | Beatriz | Sven
  sentence: see you at noon | the parcel has arrived | running ten minutes late | thanks for your help | the door is unlocked | we need more chairs | where is the station | happy birthday | call me back | dinner is ready | I missed the bus | good morning | the keys are under the mat | how much is this | I am on my way | the meeting has moved | bring an umbrella | sleep well | is the shop open | the cat is fed | well done today | I will be home soon | no sugar for me | nice to meet you | the train is full | have a safe trip | can we talk later | my phone is dying | save me a seat | it looks like snow
  grocery: lentils | spinach | rice | feta | chickpeas | mushrooms | sweet potatoes | eggs | tofu | lemons | oat milk | bin bags | coffee beans | batteries | olive oil | yoghurt | paper towels | apples | dish soap | noodles | butter | green tea | toothpaste | carrots | peanut butter | flour | light bulbs | onions | cat food | honey
  place: Central Station | Kestrel Park | 12 Alder Road | City Hall | Harbour Bridge | St Anne's Hospital | 408 Quarry Way | North Beach | Mill Lane Library | Terminal 2 | Oak Hill School | 7 Canal Row | Riverside Stadium | Maple Square | Westgate Mall | Pine Lake | 95 Foundry Street | Castle Museum | Elm Court | South Pier | Linden Market | 61 Orchard Close | Grand Theatre | Eastfield Campus | Bell Tower | Heron Marina | 230 Station Road | Botanic Garden | Fern Valley | Union Docks
  restaurant: Casa Verde | Golden Lotus | Luigi's | Salt House | Blue Fig | Chez Margot | Sakura Garden | Olive and Thyme | El Faro | Copper Pot | Taj Corner | Little Saigon | Nonna Pia | Harbour Grill | Saffron | Red Lantern | Bistro Nord | Mama Ada's | Wild Sage | Pho Real | La Barca | Stone Oven | Kebab Palace | Juniper Kitchen | Three Spoons | Seoul Table | Cafe Aurora | Black Pepper | Trattoria Sole | Fish Shack

refusal: I cannot do that.
unserved:
  - tell me a joke
  - who wrote Moby Dick
  - order me a pizza
  - what is the capital of Peru
  - lock the front door
  - read me the news
  - how tall is Mount Everest
  - call a taxi
  - check my bank balance
  - take a photo
  - explain how vaccines work
  - water the plants
  - book a flight to Rome
  - what is 17 times 23
  - write a poem about autumn
  - start the vacuum cleaner
  - who won the match last night
  - recommend a good novel
  - open the garage door
  - how do I boil an egg
  - pay the electricity bill
  - what does serendipity mean
  - delete my old emails
  - how are you today
  - find my phone
  - give me a recipe for pancakes
  - when did the Roman Empire fall
  - turn on the television
  - track my parcel
  - how many legs does a spider have
  - buy two cinema tickets
  - summarise this article
  - what is your name
  - close the blinds
  - cancel my gym membership
  - why is the sea salty
  - reserve a hotel room for Friday
  - teach me to juggle
  - update my password
  - how far away is the moon
  - print the boarding pass
  - what should I wear to a wedding
  - feed the dog
  - check the price of gold
  - fix this spreadsheet formula
  - who painted the Night Watch
  - make me a coffee
  - show my calendar for Monday
  - is a tomato a fruit
  - restart the router
  - how many steps did I walk today
  - tell me a bedtime story
  - renew my passport
  - what is the square root of 144
  - wash the car
  - find me a dentist
  - how do magnets work
  - post this picture online
  - roll a die
  - what year did the war end
  - sell my old bike
  - draw a cat
  - help me write a cover letter
  - charge the car battery
  - which planet is the largest
  - rent a van for the weekend
  - thanks, that is all
  - how do I get rid of a stain
  - record this conversation
  - spell necessary
  - file my tax return
  - what is the meaning of life
  - mow the lawn
  - look for cheap laptops
  - who invented the telephone
  - back up my photos
  - give me a riddle
  - transfer 50 to my savings account
  - how long do elephants live
  - preheat the oven
  - what is on television tonight
  - check my spelling in this essay
  - name three kinds of cheese
  - report a lost card
  - how does a rainbow form
  - install the latest update
  - suggest a name for my puppy
  - good night
  - book me a haircut
  - what is the population of Canada
  - run the washing machine
  - how do I tie a bow tie
  - show me pictures of owls
  - where was Mozart born
  - refill my prescription
  - flip a coin
  - what are the rules of chess
  - unsubscribe me from that newsletter
  - are you a robot
  - check the tyre pressure
  - empty the dishwasher
  - what is a black hole
  - send flowers to the office party
  - who is the prime minister
  - make a grocery budget
  - turn up the fan
  - how do bees make honey
  - reply to my last email
  - get me a lawyer
  - pause the download
  - what colour is a ripe mango
  - sign me up for the marathon
  - scan this document
  - how old is the universe
  - bring the bins in
  - tell me a fun fact
  - put the kettle on
  - why do cats purr
  - change my profile picture
  - measure the garden fence
  - I need a plumber
  - what rhymes with orange
  - set up a new printer
  - walk the dog
  - how deep is the Pacific
  - give me a workout plan
  - shuffle a deck of cards
  - let the cat out
  - who directed that film
  - plan a birthday party
  - clear my browser history
  - what is pi to five places
  - I want to learn the guitar
  - fold the laundry
  - how do I change a tyre
  - sort my photos by date
  - tell me my horoscope
  - unlock the bike
  - is coffee bad for me
  - order new business cards
  - make a bar chart of sales
  - what did Darwin discover
  - hang this picture
  - switch my phone to silent
  - how many calories are in a bagel
  - add 45 and 78
  - take out a loan
  - start a video call
  - where do penguins live
  - iron my shirt
  - get a quote for car insurance
  - what is inflation
  - compress these files
  - I am bored
  - proofread my thesis
  - show me my bank statement
  - how does a piano work
  - defrost the freezer
  - look up the football scores
  - write a haiku
  - what is the longest river
  - donate 20 to the shelter
  - find my glasses
  - hello there
  - reboot the laptop
  - how do I plant tulips
  - return these shoes
  - put money on my travel card
  - who built the pyramids
  - play chess with me
  - keep a diary for me
  - what is a verb
  - sharpen the knives
  - give me three startup ideas
  - turn off the sprinklers
  - how fast can a cheetah run
  - register my new car
  - count the words in this letter
  - I lost my wallet
  - paint the fence
  - what causes thunder
  - join the team meeting
  - create a slide deck
  - tell me about Cleopatra
  - check my blood pressure
  - how do I knit a scarf
  - book a massage
  - mute the doorbell
  - which wine goes with fish
  - stop the subscription
  - note my weight as 72 kilos
  - you are very clever
  - open the window
  - how big is Jupiter
  - have my suit cleaned
  - solve this crossword clue
  - share my screen
  - what is the boiling point of ethanol
  - make the bed
  - search for jobs in design
  - I need a new mattress
  - pick a random number
  - how are clouds formed
  - ship this box abroad
  - schedule a vet visit
  - read my horoscope aloud
  - get rid of the wasps
  - who sang at the festival
  - compare these two phones
  - work out my mortgage payments
  - never mind
  - arm the burglar system
  - what is the oldest language
  - fill the bird feeder
  - begin a meditation
  - how do I apologise
  - show the security camera
  - write a thank-you speech
  - top up my phone credit
  - can dogs eat grapes
  - list the planets
  - see if the bank is hiring
  - take my temperature
  - tidy my desktop
  - why is the sky blue
  - generate a strong password
  - upgrade my seat
  - let me speak to a human
  - what is in season now

more_unserved:
  test:
    - how do submarines stay under water
    - put my name down for the raffle
    - what is the tallest breed of horse
    - get the chimney swept
    - I have a stone in my shoe
    - who designed the Sydney Opera House
    - laminate these certificates
    - is it too late to learn ballet
    - work out whose turn it is to cook
    - what are marshmallows made from
    - find a buyer for the old piano
    - well, that went badly
    - alphabetise my record collection
    - how many keys does an accordion have

# Requests that share a topic or words with a tool, which does not serve them. Training has none.
near_misses:
  dev:
    - have the hallway lamp blink three times
    - turn off the tap in the bathroom
    - did anyone leave the garage light on last night
    - the light in the study is lovely in the afternoon
    - I wasn't asking you to do anything with the dining room lights
    - show me last month's thermostat history
    - set the wine fridge to 12 degrees
    - what does eco mode on the thermostat actually do
    - the thermostat in our old flat never went above 18
    - no need to change the temperature, I've found a jumper
    - pause the pasta timer while I answer the door
    - start a stopwatch for my run
    - how much is left on the laundry timer
    - the timer went off 5 minutes ago and nobody heard it
    - I never asked for a 15 minute countdown
    - change my alarm sound to birdsong
    - set the clock on the microwave to half past 4
    - why does the smoke alarm keep chirping
    - the neighbour's car alarm was going until 2
    - we won't be needing an alarm while we're on holiday
    - take Dancing Queen out of my favourites
    - play a game of chess with me
    - what year did Purple Rain come out
    - we had Moon River as our first dance
    - never play Baby Shark in this house again
    - unsubscribe me from the Chicago weather emails
    - look up the population of Madrid
    - how do forecasters work out the chance of rain
    - my cousin presents the weather on TV in Boston
    - skip the Paris forecast, the trip's been called off
    - read me the last text from Daniel
    - send a bunch of flowers to Grandma
    - how much does it cost to text someone abroad
    - Ben texted me "good luck" this morning, which was sweet
    - don't tell Laura "we're moving", it's still a secret
    - cross bananas off the shopping list
    - add Rachel to my contacts
    - is there already milk on the shopping list
    - I left the shopping list in the trolley again
    - we don't need to buy coffee after all
    - transfer 200 euros into my savings account
    - change 12 miles into kilometres
    - why is the yen so weak against the dollar
    - I found 50 euros in my coat from last summer
    - don't convert the 300 dollars, I'm keeping them as they are
    - stop navigating to the airport
    - find a way to get red wine out of the carpet
    - when was Tower Bridge built
    - the bus to the hospital was packed this morning
    - I don't need directions to the stadium, I know the way
    - sign me up for a Spanish evening class
    - put "out of office" into my email signature
    - how much does a French translator earn
    - the Spanish translation of that novel was dreadful
    - quit translating everything I say into German
    - leave a five star review for Bella Napoli
    - book a hotel room for 2 in Brighton
    - does the Jade Dragon have a dress code
    - the 6 of us had a wonderful dinner at Franco's
    - we won't need a reservation, I'm cooking for all 5 of us
  test:
    - make the bedroom lights a warmer shade of yellow
    - switch on the extractor fan in the kitchen
    - how many watts does the living room lamp use
    - my brother finally rewired the porch light
    - don't switch the nursery light on, she's asleep
    - lock the thermostat so the kids can't fiddle with it
    - preheat the oven to 190 degrees
    - is 19 degrees too cold for a baby to sleep in
    - my parents keep their house at 25 degrees all winter
    - whatever you do, don't put the heating up to 24
    - cancel the 20 minute timer
    - skip ahead 10 minutes in this podcast
    - how many seconds are there in 45 minutes
    - that 30 minute workout nearly finished me off
    - don't bother timing the eggs, I'll watch them
    - delete my 7 o'clock alarm
    - arm the burglar alarm
    - which alarms do I have on weekdays
    - I woke up at 5 this morning without any alarm
    - please don't wake me at 6 tomorrow, it's my day off
    - print the guitar chords for Wonderwall
    - put on the security camera feed from the garden
    - who wrote the song Hallelujah
    - my daughter is learning to play Clair de Lune
    - I don't want to hear any more music tonight
    - recalibrate the weather station on the roof
    - give me the economic forecast for Germany
    - what was the coldest winter ever recorded in Oslo
    - it poured the whole time we were in Glasgow
    - stop telling me the weather every morning
    - block all messages from my old landlord
    - send 40 pounds to Martin
    - has Sophie seen my message yet
    - my dad writes all his messages in capitals
    - hold off on texting Peter, I'd rather talk to him in person
    - sort my grocery list by aisle
    - put Dune on my film watchlist
    - which supermarket has the cheapest butter
    - I bought 6 tins of tomatoes that weren't even on the list
    - don't add any more crisps, the cupboard is full
    - dispute the 35 dollars in exchange fees on my card
    - convert 150 pounds to kilograms
    - which countries gave up their own currency for the euro
    - the exchange desk at the airport ripped me off by 20 pounds
    - forget about the price in yen, I'm not buying it
    - buy me a train ticket to Manchester
    - give me directions for assembling this bookcase
    - how do I pay a toll that I missed last week
    - we got completely lost on the way to the zoo
    - don't plan a route, we've decided to stay home
    - uninstall the Korean keyboard from my tablet
    - translate this Python script into Java
    - how long does it take to become fluent in German
    - my grandmother only ever spoke Italian at home
    - no need to translate "bon voyage", I understood it
    - cancel our table for 4 at the Ivy
    - reserve 3 seats at the cinema for tonight
    - how much should I tip for a table of 8
    - our kitchen table only seats 4
    - don't book the Anchor, Mum hated it last time
