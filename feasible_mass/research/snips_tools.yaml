# SNIPS's intents as tools. The descriptions are this project's, and their examples come from the
# training files. Slots stand in the order in which training requests tend to mention them.
AddToPlaylist:
  about: Add music to a playlist.
  slots:
    entity_name: Title of the song or album to add
    music_item: The word for what is added, e.g. tune, song, track, album, artist
    artist: Name of the artist to add
    playlist_owner: Whose playlist it is, e.g. my, noreen's
    playlist: Name of the playlist
BookRestaurant:
  about: Book a table at a restaurant.
  slots:
    sort: e.g. highly rated, top-rated, best
    restaurant_name: Proper name of the restaurant
    restaurant_type: e.g. restaurant, bar, brasserie, pub
    party_size_number: Number of people, e.g. 8, one
    cuisine: e.g. brazilian, eastern european
    party_size_description: Who is coming, e.g. me and my kids
    spatial_relation: e.g. nearby, within walking distance
    served_dish: e.g. pizza
    facility: e.g. pool, parking, internet
    city: Name of a city or town
    timeRange: When, e.g. now, next week
    poi: A nearby place, e.g. downtown, Livonia Av
    country: Name of a country
    state: A US state or its abbreviation
GetWeather:
  about: Get the weather forecast.
  slots:
    condition_description: e.g. rain, cloudy, blizzard
    condition_temperature: e.g. colder, chilly, warm, hot
    spatial_relation: e.g. close, nearby, faraway
    city: Name of a city or town
    current_location: e.g. here, current location
    timeRange: When, e.g. today, next week
    geographic_poi: A park or reserve, e.g. Ecola State Park
    country: Name of a country
    state: A US state or its abbreviation
PlayMusic:
  about: Play music.
  slots:
    sort: e.g. top, most popular, newest
    genre: e.g. opera, pop
    track: Title of a song
    playlist: Name of a playlist
    album: Title of an album
    music_item: The word for what is played, e.g. song, album, track
    year: A year or decade, e.g. 1983, eighties
    artist: Name of the artist
    service: e.g. Spotify, Netflix, Google Music
RateBook:
  about: Give a book a rating.
  slots:
    object_select: e.g. this, current, previous
    object_name: Title of the book
    object_type: e.g. book, essay, novel
    object_part_of_series_type: e.g. series, saga, chronicle
    rating_value: The rating, e.g. four, 1
    best_rating: The highest possible rating, e.g. 6
    rating_unit: stars or points
SearchCreativeWork:
  about: Find a creative work, such as a book, show, game or picture.
  slots:
    object_type: e.g. TV show, saga, photograph, trailer
    object_name: Title of the work
SearchScreeningEvent:
  about: Find when and where movies are shown.
  slots:
    object_type: e.g. movie schedule, movie times, schedule
    movie_type: e.g. movies, animated movies, film
    movie_name: Title of the movie
    spatial_relation: e.g. nearest, closest, in the area
    object_location_type: e.g. cinema, movie house, movie theatre
    timeRange: When, e.g. now, in one hour
    location_name: Name of the cinema, e.g. Malco Theatres
