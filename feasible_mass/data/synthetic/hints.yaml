# For drafting: which pool, here or in values.yaml, or which range a word in an argument suggests.
strings:
  city: city location place destination origin town region
  country: country nation
  person: person author recipient assignee owner attendee contact customer artist user
  date: date day deadline birthday
  time: time
  instant: datetime timestamp
  email: email mail
  code: id code sku key symbol number token
  uuid: uuid guid
  street: address street
  topic: topic query keyword search subject term category
  title: title name label summary
  sentence: text message body content comment note description sentence reason
  file: file path filename
  url: url uri link website
  currency: currency
  language: language
numbers:
  1950..2030: year
  1..12: month
  1..28: day
  1..9000: id
  5..5000: amount price cost total
  1..100: percent percentage rate
  1..30: limit count page quantity
pools:
  word: amber | north wing | weekly | Atlas | draft | cedar | Blue Harbour | retail | orbit | main | Juniper | classic | zinc | Night Shift | delta
  instant: 2025-02-11T09:30:00Z | 2025-07-04T16:00:00Z | 2025-12-19T07:15:00Z | 2026-03-23T13:45:00Z | 2026-08-30T21:05:00Z
  uuid: 3f2b8c1e-7d4a-4e90-b6a5-0c9d1e2f3a47 | a81c55d0-19be-4c37-8f02-6e7d4b9a0c13 | 5e07f9a2-c3d1-4b68-9a44-d2f81b60e7c5
  url: https://example.com/docs | https://example.org/a/42 | https://shop.example.net/cart | https://example.com/feed.xml
  currency: USD | EUR | JPY | GBP | CAD | INR | BRL | CHF
  language: English | French | Japanese | Spanish | Swahili | German | Korean
