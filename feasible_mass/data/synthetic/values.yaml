# Pools of strings, and objects, which are written like tools. All of it is made up for the corpus.
city: Lisbon | Nairobi | Osaka | Denver | São Paulo | Tallinn | Cape Town | Hanoi | Zürich | Perth | Quito | Leeds | Montreal | Busan | Kraków | San Antonio
country: Portugal | Kenya | Japan | Chile | Estonia | New Zealand | Vietnam | Canada | Morocco | South Korea
person: Amara | Tomás | Mei Lin | Jonas | Priya | Olu | Freya | Hassan | Noor | Diego | Ingrid | Kenji | Zoë
date: 2025-01-17 | 2025-03-08 | 2025-06-30 | 2025-09-02 | 2025-11-21 | 2026-02-14 | 2026-04-05 | 2026-05-27 | 2026-07-19 | 2026-10-11 | 2026-12-03
time: 06:45 | 08:00 | 09:15 | 11:30 | 13:05 | 14:45 | 16:20 | 18:00 | 19:30 | 22:10
email: amara@example.com | ops@example.org | j.berg@example.net | billing@example.com | noor.h@example.org | team-7@example.net
code: A-1042 | ZX81 | 77-KD | QR5530 | B2-918 | MN-004 | T6610 | 3391-F | HK208 | PL-7756 | C0093
street: 12 Alder Road | 408 Harbour Street | 7 Mill Lane | 95 Kestrel Avenue | 230 Quarry Way | 61 Canal Row
topic: tidal energy | urban beekeeping | medieval trade | sleep research | jazz history | coral reefs | remote work | electric buses
title: Budget review | Spring launch | Team lunch | Roof repair | Design sync | Year-end audit | Garden party
sentence: See you at noon | The parcel has arrived | Running ten minutes late | Thanks for your help | The door is unlocked | We need more chairs
file: report.pdf | notes/todo.txt | photos/dock.jpg | q3_sales.csv | backup.tar.gz | src/main.rs | slides_v2.key
folder: /archive | /home/shared | projects/old | /mnt/backup | inbox/2025
url: https://example.com/docs | https://example.org/a/b?x=1 | https://shop.example.net | https://example.com/feed.xml
food: lentils | spinach | rice | feta | chickpeas | mushrooms | sweet potato | eggs | tofu | lemon
dish: pad thai | onion soup | falafel | mushroom risotto | banana bread | fish tacos
product: desk lamp | rain jacket | USB hub | yoga mat | kettle | hiking boots | notebook | bike lock
room: kitchen | hallway | study | garage | living room | attic
language: French | Swahili | Korean | Dutch | Turkish | Hindi | Polish
currency: EUR | USD | JPY | KES | BRL | CHF | GBP
song: Paper Lanterns | Low Tide | Copper Sky | Night Ferry | Slow Orbit | Glass Hills
service: auth-api | billing | search-index | web-frontend | mailer | image-resizer
branch: main | develop | fix/login | release-2.4 | feature/export
label: urgent | backend | design | blocked | docs | follow-up
column: name | created_at | total | region | status | email
table: orders | customers | invoices | shipments | events
plant: basil | tomato | lavender | fern | rosemary | sunflower
pet: Biscuit | Mochi | Pepper | Juno | Waffles | Otis
subject: algebra | chemistry | world history | statistics | creative writing | biology
medicine: ibuprofen | amoxicillin | cetirizine | metformin | vitamin D

address:
  ask: ["{street} in {city}", "{street}, {city}"]
  with: {street: "street; ", city: "city; "}
period:
  ask: ["{start} to {end}", "{start} until {end}"]
  with: {start: "early_date; ", end: "late_date; "}
early_date: 2025-01-06 | 2025-02-17 | 2025-03-24 | 2025-04-01 | 2025-05-12
late_date: 2025-06-09 | 2025-07-31 | 2025-08-18 | 2025-10-02 | 2025-12-15
point:
  ask: ["latitude {lat} and longitude {lon}", "longitude {lon} and latitude {lat}"]
  with: {lat: "-60.00..70.00; ", lon: "-170.00..170.00; "}
contact:
  ask: ["{name} ({email})", "{name} at {email}"]
  with: {name: "person; ", email: "email; "}
order_line:
  ask: ["{quantity} x {product}", "{quantity} of the {product}"]
  with: {product: "product; ", quantity: "2..9; "}
size:
  ask: ["{width} wide and {height} high", "{height} high by {width} wide"]
  with: {width: "20..900; ", height: "20..900; "}
bounds:
  ask: ["between {min} and {max}", "at most {max} but at least {min}"]
  with: {min: "5..40; ", max: "50..300; "}
