# The tools of the training split, by domain. tool_specs.py explains the notation.

weather:
  get_forecast:
    about: Forecast the weather in a city.
    ask:
      - get the forecast for {city}
      - tell me what weather {city} can expect
    with:
      city: city; City to look up
      days: 2..10; Days ahead; for the next {} days
      unit: celsius/fahrenheit; Temperature unit; in {}
  air_quality:
    about: Read the air quality at a position.
    ask:
      - check the air quality at {position}
      - see how clean the air is at {position}
    with:
      position: point; Where to measure
      pollen: bool; Add pollen counts; with pollen counts/without pollen counts
  weather.history:
    about: Look up past weather.
    ask:
      - look up the weather in {place} on {day}
      - find what {day} was like in {place}, weather-wise
    with:
      place: city; City
      day: date; The day

calendar:
  create_event:
    about: Add an event to the calendar.
    ask:
      - put {title} in my calendar on {date}
      - add an event on {date} called {title}
    with:
      title: title; Event name
      date: date; Day of the event
      start: time; Start time; starting at {}
      guests: list of person; Who to invite; inviting {}
  cancelEvent:
    about: Cancel a calendar event.
    ask:
      - cancel event {eventId}
      - call off the event with id {eventId}
    with:
      eventId: code; Id of the event
      notify: bool; Tell the guests; and let the guests know/without telling the guests
  find_free_slot:
    about: Find a time when people are free.
    ask:
      - find {minutes} free minutes with {people}
      - see when {people} can meet for {minutes} minutes
    with:
      people: list of person; Attendees
      minutes: 15..120; Length of the meeting

mail:
  send_email:
    about: Send an email.
    ask:
      - email {to} with the subject {subject}
      - send a mail titled {subject} to {to}
    with:
      to: email; Recipient
      subject: title; Subject line
      body: sentence; Message text; saying "{}"
      priority: low/normal/high; Priority; at {} priority
  search_inbox:
    about: Search received mail.
    ask:
      - search my inbox for {query}
      - dig up mails about {query}
    with:
      query: topic; Words to find
      unread_only: bool; Skip read mail; unread ones only/read ones too
      limit: 3..50; Most results; at most {} results
  contacts.add:
    about: Save a contact.
    ask:
      - save {contact} to my contacts
      - add {contact} to the address book
    with:
      contact: contact; Who to save
      favourite: bool; Mark as favourite; as a favourite/not as a favourite

travel:
  search_flights:
    about: Search for flights.
    ask:
      - find flights from {origin} to {destination}
      - look for a flight to {destination} leaving {origin}
    with:
      origin: city; Departure city
      destination: city; Arrival city
      date: date; Travel day; on {}
      cabin: economy/business/first; Cabin class; in {} class
  bookHotel:
    about: Book a hotel room.
    ask:
      - book a hotel in {city} from {stay}
      - get me a room from {stay} in {city}
    with:
      city: city; Where to stay
      stay: period; Dates of the stay
      guests: 2..6; Number of guests; for {} guests
  visa_rules:
    about: Tell whether a visa is needed.
    ask:
      - check if a citizen of {passport} needs a visa for {visiting}
      - look up the visa rules for entering {visiting} with a passport from {passport}
    with:
      passport: country; Country of citizenship
      visiting: country; Country to enter

banking:
  transfer_money:
    about: Send money to someone.
    ask:
      - send {amount} to {payee}
      - pay {payee} the sum of {amount}
    with:
      payee: person; Who is paid
      amount: 5.00..900.00; Sum to send
      currency: currency; Currency code; in {}
  get_balance:
    about: Show an account's balance.
    ask:
      - show the balance of my {account} account
      - tell me how much is in {account}
    with:
      account: checking/savings/credit; Which account
  loan.payment:
    about: Compute a loan's monthly payment.
    ask:
      - work out the payment on a loan of {principal} at {rate} percent over {years} years
      - price a {years} year loan of {principal} with {rate} percent interest
    with:
      principal: 2000..90000; Sum borrowed
      rate: 1.0..9.9; Yearly interest in percent
      years: 2..30; Term

shopping:
  search_products:
    about: Search the shop.
    ask:
      - search the shop for a {query}
      - find me a {query} to buy
    with:
      query: product; What to find
      price: bounds; Price range; priced {}
      sort: price=price/rating=rating/newest=what is newest; Sort order; sorted by {}
  place_order:
    about: Order products.
    ask:
      - order {items}
      - buy {items}
    with:
      items: list of order_line; What to order
      express: bool; Fast shipping; with express shipping/with no express shipping
  trackOrder:
    about: Track an order.
    ask:
      - track order {orderNumber}
      - find out where order {orderNumber} has got to
    with:
      orderNumber: code; Order number

home:
  set_thermostat:
    about: Set a room's temperature.
    ask:
      - set the {room} to {degrees} degrees
      - make it {degrees} degrees in the {room}
    with:
      room: room; Which room
      degrees: 16.0..25.0; Target temperature
      mode: heat=heating/cool=cooling/eco=energy saving; Mode; in {} mode
  lights.set:
    about: Switch lights.
    ask:
      - turn the {room} lights {state}
      - switch {state} the lights in the {room}
    with:
      room: room; Which room
      state: on/off; New state
      fade_seconds: 2..30; Fade time; fading over {} seconds
  lock_all_doors:
    about: Lock every door.
    ask:
      - lock all the doors
      - lock up the house
    with: {}

music:
  play_song:
    about: Play a song.
    ask:
      - play {title}
      - put on the song {title}
    with:
      title: song; Song title
      volume: 10..100; Loudness; at volume {}
      repeat: bool; Loop the song; on repeat/just once
  createPlaylist:
    about: Make a playlist.
    ask:
      - make a playlist called {name} with {songs}
      - collect {songs} in a new playlist named {name}
    with:
      name: title; Playlist name
      songs: list of song; Songs to add
  radio.tune:
    about: Tune the radio.
    ask:
      - tune the radio to {frequency}
      - switch to the station on {frequency}
    with:
      frequency: 88.0..107.9; Frequency in MHz

files:
  move_file:
    about: Move a file.
    ask:
      - move {path} to {target}
      - put the file {path} into {target}
    with:
      path: file; File to move
      target: folder; Destination folder
      overwrite: bool; Replace an existing file; replacing any old copy/without replacing anything
  compress_files:
    about: Pack files into an archive.
    ask:
      - compress {paths}
      - pack {paths} into an archive
    with:
      paths: list of file; Files to pack
      format: zip/tar/7z; Archive type; as {}
  fs.usage:
    about: Report a folder's size.
    ask:
      - report the size of {folder}
      - see how much space {folder} takes
    with:
      folder: folder; Folder to measure
      depth: 2..5; Levels to list; going {} levels down

maths:
  stats.summary:
    about: Summarise numbers.
    ask:
      - compute the {measure} of {values}
      - take {values} and give me their {measure}
    with:
      values: list of 1..99; The numbers
      measure: mean=average/median/variance; What to compute
  cylinder_volume:
    about: Compute a cylinder's volume.
    ask:
      - get the volume of a cylinder of radius {radius} and height {height}
      - work out what a cylinder {height} tall with radius {radius} holds
    with:
      radius: 1.0..20.0; Radius
      height: 2..60; Height
      decimals: 2..6; Digits to keep; to {} decimals
  convertLength:
    about: Convert a length.
    ask:
      - convert {value} {fromUnit} to {toUnit}
      - tell me how many {toUnit} are in {value} {fromUnit}
    with:
      value: 2..500; The length
      fromUnit: km=kilometres/m=metres/cm=centimetres; Given unit
      toUnit: mi=miles/ft=feet/in=inches; Wanted unit

cooking:
  find_recipes:
    about: Find recipes by ingredient.
    ask:
      - find recipes with {ingredients}
      - suggest something to cook from {ingredients}
    with:
      ingredients: list of food; What is at hand
      max_minutes: 10..90; Longest cooking time; ready within {} minutes
      diet: vegan/vegetarian/gluten_free=gluten free; Diet; keeping it {}
  scale_recipe:
    about: Scale a recipe.
    ask:
      - scale the {dish} recipe to {servings} servings
      - adjust {dish} to feed {servings}
    with:
      dish: dish; Recipe name
      servings: 2..16; People to feed
  nutrition.lookup:
    about: Look up nutrition facts.
    ask:
      - look up the nutrition of {grams} grams of {food}
      - tell me the calories in {food}, {grams} grams
    with:
      food: food; The food
      grams: 20..500; Weight

devops:
  deploy_service:
    about: Deploy a service.
    ask:
      - deploy {service} to {environment}
      - roll out {service} in {environment}
    with:
      service: service; Service name
      environment: dev/staging/prod=production; Where to deploy
      replicas: 2..12; Number of copies; with {} replicas
  getLogs:
    about: Fetch a service's logs.
    ask:
      - fetch the logs of {serviceName}
      - show what {serviceName} has logged
    with:
      serviceName: service; Service name
      level: info/warning/error; Lowest level; from {} level up
      lines: 20..500; How many lines; the last {} lines
  cluster.status:
    about: Show the cluster's health.
    ask:
      - show the cluster status
      - check on the health of the cluster
    with:
      verbose: bool; Give details; in full detail/without details

code:
  open_ticket:
    about: Open a ticket.
    ask:
      - open a ticket titled {title}
      - file {title} as a new ticket
    with:
      title: title; Ticket title
      labels: list of label; Labels; labelled {}
      assignee: person; Who takes it; assigned to {}
  git.merge:
    about: Merge one branch into another.
    ask:
      - merge {source} into {target}
      - update {target} by merging {source}
    with:
      source: branch; Branch to take from
      target: branch; Branch to change
      squash: bool; Squash the commits; squashing the commits/without squashing
  run_tests:
    about: Run the test suite.
    ask:
      - run the tests on {branch}
      - test the {branch} branch
    with:
      branch: branch; Branch to test
      workers: 2..16; Parallel workers; using {} workers

maps:
  get_directions:
    about: Plan a route.
    ask:
      - get directions to {destination}
      - show me the way to {destination}
    with:
      destination: address; Where to go
      mode: walk=foot/bike/car/transit=public transport; How to travel; by {}
  nearby_places:
    about: List places near a position.
    ask:
      - list each {category} near {center}
      - find a {category} close to {center}
    with:
      category: cafe/pharmacy/bank/park; Kind of place
      center: point; Middle of the search
      radius_km: 2..25; Search radius; within {} km
  timezone.of:
    about: Tell a city's time zone.
    ask:
      - tell me the time zone of {city}
      - find which time zone {city} is in
    with:
      city: city; City

fitness:
  log_workout:
    about: Record a workout.
    ask:
      - log {minutes} minutes of {activity}
      - record that I went {activity} for {minutes} minutes
    with:
      activity: run=running/swim=swimming/cycle=cycling; Activity
      minutes: 10..120; Duration
      distance_km: 1.0..30.0; Distance; covering {} km
  setStepGoal:
    about: Set the daily step goal.
    ask:
      - set my step goal to {steps}
      - have me aim for {steps} steps a day
    with:
      steps: 3000..15000; Steps a day
  sleep_report:
    about: Report on sleep.
    ask:
      - report on my sleep from {period}
      - show how I slept from {period}
    with:
      period: period; Dates to cover

language:
  translate_text:
    about: Translate text.
    ask:
      - translate "{text}" into {target}
      - give me the {target} for "{text}"
    with:
      text: sentence; Text to translate
      target: language; Language wanted
      formal: bool; Use formal address; formally/informally
  summarize_page:
    about: Summarise a web page.
    ask:
      - summarise {url}
      - give me the gist of {url}
    with:
      url: url; Page address
      max_words: 30..300; Longest summary; in at most {} words
  speech.say:
    about: Read text aloud.
    ask:
      - read out "{text}"
      - say "{text}" aloud
    with:
      text: sentence; What to say
      speed: slow/normal/fast; Pace; at a {} pace

database:
  db.select:
    about: Read rows from a table.
    ask:
      - select {columns} from {table}
      - read the {table} table, columns {columns}
    with:
      table: table; Table name
      columns: list of column; Columns to read
      limit: 5..200; Most rows; {} rows at most
  create_index:
    about: Index a column.
    ask:
      - index {column} in {table}
      - add an index to {table} on {column}
    with:
      table: table; Table name
      column: column; Column to index
      unique: bool; Forbid duplicates; as a unique index/allowing duplicates
  backupTable:
    about: Back up a table.
    ask:
      - back up {tableName} to {location}
      - save a copy in {location} of the {tableName} table
    with:
      tableName: table; Table name
      location: folder; Where to save

images:
  resize_image:
    about: Resize an image.
    ask:
      - resize {path} to {size}
      - make {path} exactly {size}
    with:
      path: file; Image file
      size: size; New size in pixels
  image.rotate:
    about: Rotate an image.
    ask:
      - rotate {file} by {degrees} degrees
      - give {file} a turn of {degrees} degrees
    with:
      file: file; Image file
      degrees: 5..270; Angle
      direction: cw=clockwise/ccw=counterclockwise; Direction; going {}
  add_watermark:
    about: Stamp text on an image.
    ask:
      - watermark {path} with "{text}"
      - stamp "{text}" on {path}
    with:
      path: file; Image file
      text: title; Text to stamp
      opacity: 0.10..0.90; Opacity; at opacity {}

news:
  search_news:
    about: Search news articles.
    ask:
      - find news about {topic}
      - get me articles on {topic}
    with:
      topic: topic; Subject
      language: language; Language of the articles; written in {}
      since: date; Earliest day; published since {}
  subscribeTopics:
    about: Subscribe to a digest.
    ask:
      - subscribe me to {topics}
      - start a digest on {topics}
    with:
      topics: list of topic; Subjects
      frequency: daily/weekly/monthly; How often; sent {}
  top_headlines:
    about: List a country's headlines.
    ask:
      - list the top {count} headlines in {country}
      - show {country}'s {count} biggest stories
    with:
      country: country; Country
      count: 3..20; How many

staff:
  request_leave:
    about: Ask for time off.
    ask:
      - request {kind} leave from {dates}
      - put me down from {dates} for {kind} leave
    with:
      kind: annual/sick/parental; Kind of leave
      dates: period; Days away
  submit_expense:
    about: Claim an expense.
    ask:
      - claim {amount} for {category}
      - submit a {category} expense of {amount}
    with:
      amount: 4.00..400.00; Sum spent
      category: travel/meals/equipment; Category
      receipt: file; Receipt file; attaching {}
  staff.lookup:
    about: Find a colleague.
    ask:
      - look up {name} in the staff directory
      - find the desk of {name}
    with:
      name: person; Colleague's name
      office: city; Office; at the {} office

dining:
  reserve_table:
    about: Reserve a restaurant table.
    ask:
      - reserve a table for {party} at {time}
      - get us a table at {time}, party of {party}
    with:
      party: 2..12; Number of diners
      time: time; Arrival time
      outdoor: bool; Sit outside; seated outside/seated indoors
  orderDelivery:
    about: Have food delivered.
    ask:
      - have {dishes} delivered to {address}
      - send {dishes} over to {address}
    with:
      dishes: list of dish; Dishes
      address: address; Where to deliver
  split_bill:
    about: Split a bill.
    ask:
      - split a bill of {total} among {people} people
      - work out what {people} people each owe on {total}
    with:
      total: 20.00..400.00; Sum of the bill
      people: 2..9; Number of payers
      tip_percent: 5..25; Tip; adding a {} percent tip
