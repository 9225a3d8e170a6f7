# Flights, hotels and restaurants, in NESTFUL's form. The names follow NESTFUL's executable set.
- name: SkyScrapperSearchAirport
  description: Look up the airport that serves a place, and the two codes that a flight search needs.
  method: GET
  query_parameters:
    query: {type: string, required: true, description: A city or an airport.}
  output_parameters:
    skyId: {type: string, description: The airport's short code.}
    entityId: {type: string, description: The airport's numeric code.}
    presentation:
      type: object
      properties:
        title: {type: string, description: What travellers call the airport.}
        subtitle: {type: string, description: Its country.}

- name: SkyScrapperFlightSearch
  description: List the flights between two airports on a given day.
  method: GET
  query_parameters:
    originSkyId: {type: string, required: true, description: Short code of the airport to leave from.}
    destinationSkyId: {type: string, required: true, description: Short code of the airport to land at.}
    originEntityId: {type: string, required: true, description: Numeric code of the airport to leave from.}
    destinationEntityId: {type: string, required: true, description: Numeric code of the airport to land at.}
    date: {type: string, format: date, required: true, description: "The day of the outward flight, as YYYY-MM-DD."}
    returnDate: {type: string, format: date, description: "The day of the flight back, if there is one."}
    cabinClass: {type: string, enum: [economy, premium_economy, business, first], default: economy}
    adults: {type: integer, minimum: 1, default: 1, description: How many adults fly.}
    currency: {type: string, description: Three letters for the currency of the prices.}
  output_parameters:
    flightId: {type: string, description: Identifies the itinerary.}
    carrierName: {type: string, description: The airline.}
    minPrice: {type: number, description: The lowest fare.}
    formattedPrice: {type: string, description: That fare with its currency sign.}

- name: TripadvisorSearchLocation
  description: Look up a town or a region, and the code that a hotel search needs.
  method: GET
  query_parameters:
    query: {type: string, required: true, description: A town or a region.}
  output_parameters:
    geoId: {type: string, description: The area's code.}
    name: {type: string, description: What the area is called.}
    latitude: {type: number}
    longitude: {type: number}

- name: TripadvisorSearchHotels
  description: List the hotels in an area that have rooms for a stay.
  method: GET
  query_parameters:
    geoId: {type: string, required: true, description: The code of the area to stay in.}
    checkIn: {type: string, format: date, required: true, description: "The first night, as YYYY-MM-DD."}
    checkOut: {type: string, format: date, required: true, description: "The morning of leaving, as YYYY-MM-DD."}
    adults: {type: integer, minimum: 1, description: How many adults stay.}
    rooms: {type: integer, minimum: 1, description: How many rooms they need.}
    currencyCode: {type: string, description: Three letters for the currency of the prices.}
  output_parameters:
    id: {type: string, description: Identifies the hotel.}
    title: {type: string, description: What the hotel is called.}
    priceForDisplay: {type: string, description: The price of one night.}
    bubbleRating:
      type: object
      properties:
        rating: {type: number, description: The guests' average mark out of five.}
        count: {type: integer, description: How many guests gave one.}

- name: TripadvisorSearchRestaurants
  description: List places to eat in an area.
  method: GET
  query_parameters:
    locationId: {type: string, required: true, description: The code of the area to eat in.}
  output_parameters:
    restaurantsId: {type: string, description: Identifies the restaurant.}
    name: {type: string, description: What the restaurant is called.}
    averageRating: {type: number, description: The diners' average mark out of five.}

- name: TripadvisorGetRestaurantDetails
  description: Get one restaurant's address, telephone number and opening hours.
  method: GET
  query_parameters:
    restaurantsId: {type: string, required: true, description: The restaurant to describe.}
  output_parameters:
    address: {type: string}
    phone: {type: string}
    hours: {type: array, items: {type: string}, description: One line for each day of the week.}
