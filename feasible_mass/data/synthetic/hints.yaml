# For drafting: which pool of pools.yaml, or which range, a word in an argument's name suggests.
strings:
  city: city location place destination origin town region
  country: country nation
  person: person author recipient assignee owner attendee contact customer artist user singer actor doctor payee
  venue: restaurant hotel venue shop store cinema theatre theater cafe
  landmark: landmark attraction sight poi
  company: company vendor merchant brand provider organization airline employer
  date: date day deadline birthday
  time: time
  instant: datetime timestamp
  email: email mail
  code: id code sku key symbol number token
  uuid: uuid guid
  street: address street
  topic: topic query keyword search subject term category
  title: title label song track album movie film book playlist show
  sentence: text message body content comment note description sentence reason summary
  task: task todo reminder
  file: file path filename
  url: url uri link website
  currency: currency
  language: language
  room: room
  colour: colour color
  cuisine: cuisine
  dish: dish meal food recipe
  product: product item
  genre: genre
numbers:
  1950..2030: year
  1..12: month
  1..28: day
  1..9000: id
  5..5000: amount price cost total
  1..100: percent percentage rate
  1..30: limit count page quantity
