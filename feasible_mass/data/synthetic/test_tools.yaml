# The tools of the test splits, in domains that training lacks. tool_specs.py explains the notation.

garden:
  water_plants:
    about: Water some plants.
    ask:
      - give the {plants} a watering
      - get water onto the {plants}
    with:
      plants: list of plant; Plants to water
      litres: 0.5..9.5; Water for each; {} litres each
  sowingCalendar:
    about: Tell when to sow.
    ask:
      - advise when {crop} is sown around {region}
      - name the month in {region} for sowing {crop}
    with:
      crop: plant; What to sow
      region: city; Nearest city
      greenhouse: bool; Grown under glass; in a greenhouse/with no greenhouse
  soil.record:
    about: Record a soil test.
    ask:
      - note a pH of {ph} for bed {bed}
      - write down that bed {bed} tested at pH {ph}
    with:
      bed: 1..30; Bed number
      ph: 4.5..8.5; Acidity
      texture: clay/sand=sandy/loam=loamy; Soil texture; the soil being {}

pets:
  book_vet_visit:
    about: Book a visit to the vet.
    ask:
      - take care of a vet booking for {pet} on {day}
      - arrange for the vet to see {pet} on {day}
    with:
      pet: pet; Pet's name
      day: date; Day of the visit
      reason: checkup=a check-up/vaccination=a vaccine/injury=an injury; Why; because of {}
  feeder.schedule:
    about: Schedule the pet feeder.
    ask:
      - have the feeder drop {grams} grams at {times}
      - program feedings at {times} of {grams} grams
    with:
      times: list of time; Feeding times
      grams: 20..200; Portion
  reportLostPet:
    about: Report a lost pet.
    ask:
      - report {petName} lost near {lastSeen}
      - raise the alarm, as {petName} vanished around {lastSeen}
    with:
      petName: pet; Pet's name
      lastSeen: address; Where it was last seen
      reward: 20..500; Reward offered; offering a reward of {}

school:
  enrol_student:
    about: Enrol a student in a course.
    ask:
      - enrol {student} in {course}
      - sign {student} up to study {course}
    with:
      student: person; Student's name
      course: subject; Course
      term: spring/summer/autumn; Term; for the {} term
  grades.enter:
    about: Enter an exam score.
    ask:
      - enter {score} as the {exam} score of {student}
      - mark down that {student} got {score} in {exam}
    with:
      student: person; Student's name
      exam: subject; Exam subject
      score: 30..100; Points
  make_quiz:
    about: Write a quiz.
    ask:
      - draw up a quiz covering {subjects}
      - prepare test questions on {subjects}
    with:
      subjects: list of subject; What to cover
      questions: 5..40; Number of questions; {} questions long
      difficulty: easy/medium/hard; Level; pitched as {}

parcels:
  quote_shipping:
    about: Quote the price of a parcel.
    ask:
      - quote a {weight_kg} kg parcel going to {country}
      - estimate postage to {country} for {weight_kg} kg
    with:
      weight_kg: 0.5..25.0; Parcel weight
      country: country; Destination
      insured: bool; Insure the parcel; insured/uninsured
  schedulePickup:
    about: Have a courier collect.
    ask:
      - get a courier to {pickupAddress} on {pickupDate}
      - arrange a collection on {pickupDate} at {pickupAddress}
    with:
      pickupAddress: address; Where to collect
      pickupDate: date; When to collect
  label.print:
    about: Print a shipping label.
    ask:
      - print the label of shipment {shipment}
      - run off a label for {shipment}
    with:
      shipment: code; Shipment id
      copies: 2..9; Number of copies; {} copies
      paper: A4/A6/letter; Paper size; on {} paper

cars:
  start_charging:
    about: Charge an electric car.
    ask:
      - charge the car up to {percent} percent
      - bring the battery to {percent} percent
    with:
      percent: 50..100; Target charge
      finish_by: time; Deadline; done by {}
  garage.book:
    about: Book a car service.
    ask:
      - book car {plate} in for {jobs}
      - have the garage handle {jobs} on {plate}
    with:
      plate: code; Number plate
      jobs: list of tyres/brakes/oil/battery; Work to do
  tripFuelCost:
    about: Estimate a trip's fuel cost.
    ask:
      - cost a {distanceKm} km drive with fuel at {pricePerLitre} a litre
      - reckon, at {pricePerLitre} per litre, the fuel bill for {distanceKm} km
    with:
      distanceKm: 30..900; Trip length
      pricePerLitre: 1.10..2.40; Fuel price

library:
  renew_loans:
    about: Renew borrowed books.
    ask:
      - renew the loans {barcodes}
      - extend my borrowing of {barcodes}
    with:
      barcodes: list of code; Barcodes of the books
      weeks: 2..6; Extra time; by {} weeks
  catalogue.find:
    about: Search the library catalogue.
    ask:
      - hunt through the catalogue for {keywords}
      - see what the library holds on {keywords}
    with:
      keywords: topic; Subject
      medium: print/ebook=e-book/audio=audiobook; Medium; in {} form
      available: bool; Only what is on the shelf; only what is on the shelf/whether or not it is on the shelf
  list_my_fines:
    about: List unpaid library fines.
    ask:
      - bring up my library fines
      - remind me what I owe the library
    with: {}

property:
  find_rentals:
    about: Find flats to rent.
    ask:
      - scout for flats in {town} with a rent {weekly_rent}
      - turn up rentals costing {weekly_rent} in {town}
    with:
      town: city; Where
      weekly_rent: bounds; Rent range
      bedrooms: 2..5; Bedrooms; having {} bedrooms
  requestViewing:
    about: Ask to view a property.
    ask:
      - line up a viewing of listing {listingId} for {visitor}
      - let {visitor} view listing {listingId}
    with:
      listingId: code; Listing id
      visitor: contact; Who will come
  repairs.report:
    about: Report a fault to the landlord.
    ask:
      - flag a {trade} fault in the {location}
      - let the landlord know the {location} has a {trade} problem
    with:
      location: room; Which room
      trade: plumbing/electrical/heating; Kind of fault
      urgent: bool; Needs help today; it is urgent/it is not urgent

pharmacy:
  refill_prescription:
    about: Refill a prescription.
    ask:
      - refill prescription {rx_number}
      - top up my medication under {rx_number}
    with:
      rx_number: code; Prescription number
      collect: pickup=picking it up/post=post; How to receive it; by {}
  interactions.check:
    about: Check medicines against each other.
    ask:
      - verify that {medicines} are safe together
      - screen {medicines} for interactions
    with:
      medicines: list of medicine; Medicines taken
  doseReminder:
    about: Set a reminder for a medicine.
    ask:
      - remind me to take {milligrams} mg of {drug}
      - nudge me about my {drug}, {milligrams} mg
    with:
      drug: medicine; Medicine
      milligrams: 5..500; Dose
      everyHours: 4..24; Interval; every {} hours

astronomy:
  moon_phase:
    about: Give the moon's phase.
    ask:
      - work out the moon's phase on {night}
      - say how full the moon is on {night}
    with:
      night: date; The night
      hemisphere: north=northern/south=southern; Hemisphere; seen from the {} hemisphere
  satellite.passes:
    about: Predict satellite passes.
    ask:
      - predict satellite passes over {observer}
      - figure out when satellites cross {observer}
    with:
      observer: point; Observer's position
      min_elevation: 10..60; Lowest angle; above {} degrees
  pointTelescope:
    about: Aim the telescope.
    ask:
      - aim the telescope at azimuth {azimuth} and altitude {altitude}
      - swing the telescope to altitude {altitude}, azimuth {azimuth}
    with:
      azimuth: 0.0..359.0; Compass angle
      altitude: 5.0..89.0; Angle above the horizon

printing:
  print_poster:
    about: Print a poster.
    ask:
      - print {artwork} as a poster {dimensions}
      - produce a poster {dimensions} out of {artwork}
    with:
      artwork: file; Source file
      dimensions: size; Size in millimetres
      finish: matte/gloss=glossy; Surface; with a {} finish
  scanner.scan:
    about: Scan pages.
    ask:
      - scan the pages into {save_to}
      - digitise these sheets and keep them in {save_to}
    with:
      save_to: folder; Folder for the scan
      dpi: 150..600; Resolution; at {} dpi
      colour: bool; Scan in colour; in colour/in black and white
  bindBooklet:
    about: Bind a booklet.
    ask:
      - bind {pageCount} pages with {binding}
      - use {binding} on a booklet of {pageCount} pages
    with:
      pageCount: 8..200; Number of pages
      binding: staple=staples/spiral=a spiral/glue; Binding

warehouse:
  restock:
    about: Add goods to the stock.
    ask:
      - add {lines} to the stock
      - book in a delivery of {lines}
    with:
      lines: list of order_line; Goods received
  bins.transfer:
    about: Move goods between bins.
    ask:
      - shift everything in bin {from_bin} over to bin {to_bin}
      - fill bin {to_bin} with the contents of bin {from_bin}
    with:
      from_bin: 1..49; Bin to empty
      to_bin: 50..99; Bin to fill
  stockHistory:
    about: Show how stock has changed.
    ask:
      - chart our stock of the {item} from {window}
      - trace, from {window}, the stock level of the {item}
    with:
      item: product; Product
      window: period; Dates to cover

games:
  roll_dice:
    about: Roll dice.
    ask:
      - roll {count} dice of {sides} sides
      - throw {sides}-sided dice, {count} of them
    with:
      count: 2..8; Number of dice
      sides: 4..20; Sides of each
      bonus: 1..9; Added to the sum; plus a bonus of {}
  tournament.create:
    about: Start a tournament.
    ask:
      - start a {game} tournament between {players}
      - pit {players} against each other at {game}
    with:
      game: chess/darts/table_tennis=table tennis; Game
      players: list of person; Players
      rounds: 2..7; Rounds; over {} rounds
  showLeaderboard:
    about: Show the best players.
    ask:
      - display the leaderboard
      - reveal who leads the rankings
    with:
      span: day=today/week=this week/all=all time; Period; counting {}
      top: 3..25; How many; just the best {}

energy:
  submit_meter_reading:
    about: Submit a meter reading.
    ask:
      - hand in {reading} as my {meter} reading
      - pass on that the {meter} meter shows {reading}
    with:
      meter: gas/electricity/water; Which meter
      reading: 1000..99999; Number shown
      read_on: date; Day of the reading; as read on {}
  solar.estimate:
    about: Estimate solar output.
    ask:
      - project the yield of {panels} solar panels at {site}
      - gauge what a roof at {site} makes with {panels} panels
    with:
      panels: 4..40; Number of panels
      site: point; Position of the roof
  switchTariff:
    about: Change the energy tariff.
    ask:
      - move account {accountRef} onto the {plan} tariff
      - apply the {plan} tariff to {accountRef}
    with:
      accountRef: code; Account reference
      plan: fixed/variable/night; Tariff
      paperless: bool; Bills by email only; going paperless/keeping paper bills
