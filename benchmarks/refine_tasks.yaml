# Requests that one call answers, for refine_model.py. The requests and the expected calls are model-labelled.
format_version: 1
groups:
  - tools:
      - name: get_forecast
        description: The weather forecast for a city.
        parameters:
          type: object
          properties:
            city: {type: string}
            days: {type: integer, minimum: 1, maximum: 10, default: 1}
          required: [city]
      - name: convert_currency
        description: Convert money between currencies.
        parameters:
          type: object
          properties:
            amount: {type: number}
            from_currency: {type: string, enum: [USD, EUR, GBP, JPY]}
            to_currency: {type: string, enum: [USD, EUR, GBP, JPY]}
          required: [amount, from_currency, to_currency]
      - name: search_trains
        description: Find trains between two cities.
        parameters:
          type: object
          properties:
            origin: {type: string}
            destination: {type: string}
            date: {type: string}
          required: [origin, destination, date]
      - name: book_hotel
        description: Book a hotel room.
        parameters:
          type: object
          properties:
            city: {type: string}
            nights: {type: integer}
            breakfast: {type: boolean, default: false}
          required: [city, nights]
    tasks:
      - ["What is the weather in Oslo?", get_forecast, {city: Oslo}]
      - ["Give me the 5 day forecast for Lima.", get_forecast, {city: Lima, days: 5}]
      - ["Will it rain in Dublin over the next 3 days?", get_forecast, {city: Dublin, days: 3}]
      - ["Forecast for Nairobi, please.", get_forecast, {city: Nairobi}]
      - ["How warm will Seville be in the coming seven days?", get_forecast, {city: Seville, days: 7}]
      - ["Convert 100 USD to EUR.", convert_currency, {amount: 100, from_currency: USD, to_currency: EUR}]
      - ["How much is 45 GBP in JPY?", convert_currency, {amount: 45, from_currency: GBP, to_currency: JPY}]
      - ["Change 20 euros into pounds.", convert_currency, {amount: 20, from_currency: EUR, to_currency: GBP}]
      - ["I have 9000 yen. What is that in USD?", convert_currency, {amount: 9000, from_currency: JPY, to_currency: USD}]
      - ["12.5 EUR in USD", convert_currency, {amount: 12.5, from_currency: EUR, to_currency: USD}]
      - ["Find trains from Paris to Lyon on 2027-03-04.", search_trains, {origin: Paris, destination: Lyon, date: "2027-03-04"}]
      - ["I need a train to Milan from Rome on 2027-05-11.", search_trains, {origin: Rome, destination: Milan, date: "2027-05-11"}]
      - ["Which trains go from Leeds to York on 2027-01-20?", search_trains, {origin: Leeds, destination: York, date: "2027-01-20"}]
      - ["On 2027-08-02 I travel by rail from Bern to Basel.", search_trains, {origin: Bern, destination: Basel, date: "2027-08-02"}]
      - ["Trains Kyoto to Osaka, 2027-10-09.", search_trains, {origin: Kyoto, destination: Osaka, date: "2027-10-09"}]
      - ["Book a hotel in Prague for 2 nights.", book_hotel, {city: Prague, nights: 2}]
      - ["Reserve 4 nights in Lisbon with breakfast.", book_hotel, {city: Lisbon, nights: 4, breakfast: true}]
      - ["I need a room in Quito for one night.", book_hotel, {city: Quito, nights: 1}]
      - ["Get me a hotel in Riga, 6 nights, no breakfast.", book_hotel, {city: Riga, nights: 6}]
      - ["Three nights in a Vienna hotel, breakfast included.", book_hotel, {city: Vienna, nights: 3, breakfast: true}]
  - tools:
      - name: set_light
        description: Set the brightness of a room's light.
        parameters:
          type: object
          properties:
            room: {type: string, enum: [kitchen, bedroom, office, hall]}
            brightness: {type: integer, minimum: 0, maximum: 100}
          required: [room, brightness]
      - name: set_thermostat
        description: Heat or cool the house.
        parameters:
          type: object
          properties:
            degrees: {type: number}
            mode: {type: string, enum: [heat, cool]}
          required: [degrees, mode]
      - name: start_timer
        description: Start a countdown.
        parameters:
          type: object
          properties:
            minutes: {type: integer}
          required: [minutes]
      - name: add_to_shopping_list
        description: Add items to the shopping list.
        parameters:
          type: object
          properties:
            items: {type: array, items: {type: string}}
          required: [items]
    tasks:
      - ["Set the kitchen light to 70.", set_light, {room: kitchen, brightness: 70}]
      - ["Dim the bedroom to 15 percent.", set_light, {room: bedroom, brightness: 15}]
      - ["Turn off the light in the hall.", set_light, {room: hall, brightness: 0}]
      - ["Office light at full brightness.", set_light, {room: office, brightness: 100}]
      - ["I want the hall lamp at 40%.", set_light, {room: hall, brightness: 40}]
      - ["Heat the house to 21 degrees.", set_thermostat, {degrees: 21, mode: heat}]
      - ["Cool the house down to 18.", set_thermostat, {degrees: 18, mode: cool}]
      - ["Set the thermostat to heat, 19.5 degrees.", set_thermostat, {degrees: 19.5, mode: heat}]
      - ["It is cold. Warm the place up to 23.", set_thermostat, {degrees: 23, mode: heat}]
      - ["Put the cooling on at 20 degrees.", set_thermostat, {degrees: 20, mode: cool}]
      - ["Start a timer for 12 minutes.", start_timer, {minutes: 12}]
      - ["Count down five minutes.", start_timer, {minutes: 5}]
      - ["Set a 45 minute timer.", start_timer, {minutes: 45}]
      - ["Timer, one hour.", start_timer, {minutes: 60}]
      - ["The eggs need 8 minutes. Time them.", start_timer, {minutes: 8}]
      - ["Add milk to the shopping list.", add_to_shopping_list, {items: [milk]}]
      - ["Put eggs and flour on my shopping list.", add_to_shopping_list, {items: [eggs, flour]}]
      - ["We need to buy rice, beans and salt.", add_to_shopping_list, {items: [rice, beans, salt]}]
      - ["Shopping list: add coffee.", add_to_shopping_list, {items: [coffee]}]
      - ["Add soap and towels to the list.", add_to_shopping_list, {items: [soap, towels]}]
  - tools:
      - name: find_customer
        description: Find a customer by email address.
        parameters:
          type: object
          properties:
            email: {type: string}
          required: [email]
      - name: set_ticket_priority
        description: Change the priority of a ticket.
        parameters:
          type: object
          properties:
            ticket_id: {type: integer}
            priority: {type: string, enum: [low, normal, high]}
          required: [ticket_id, priority]
      - name: assign_ticket
        description: Give a ticket to an agent.
        parameters:
          type: object
          properties:
            ticket_id: {type: integer}
            agent_name: {type: string}
          required: [ticket_id, agent_name]
      - name: list_tickets
        description: List the tickets that have a status.
        parameters:
          type: object
          properties:
            status: {type: string, enum: [open, pending, closed]}
            limit: {type: integer, default: 10}
          required: [status]
    tasks:
      - ["Find the customer ana@example.com.", find_customer, {email: ana@example.com}]
      - ["Who uses the address li@example.org?", find_customer, {email: li@example.org}]
      - ["Look up omar@example.net.", find_customer, {email: omar@example.net}]
      - ["Is kim@example.com one of our customers?", find_customer, {email: kim@example.com}]
      - ["Show the account of jo@example.org.", find_customer, {email: jo@example.org}]
      - ["Set ticket 41 to high priority.", set_ticket_priority, {ticket_id: 41, priority: high}]
      - ["Ticket 907 is low priority.", set_ticket_priority, {ticket_id: 907, priority: low}]
      - ["Change the priority of ticket #15 to normal.", set_ticket_priority, {ticket_id: 15, priority: normal}]
      - ["Give ticket 260 the highest priority.", set_ticket_priority, {ticket_id: 260, priority: high}]
      - ["Lower the priority of 73 to low.", set_ticket_priority, {ticket_id: 73, priority: low}]
      - ["Assign ticket 12 to Maria.", assign_ticket, {ticket_id: 12, agent_name: Maria}]
      - ["Let Tom handle ticket 388.", assign_ticket, {ticket_id: 388, agent_name: Tom}]
      - ["Hand ticket #54 over to Priya.", assign_ticket, {ticket_id: 54, agent_name: Priya}]
      - ["Ticket 9 goes to agent Chen.", assign_ticket, {ticket_id: 9, agent_name: Chen}]
      - ["Make Ivan the owner of ticket 701.", assign_ticket, {ticket_id: 701, agent_name: Ivan}]
      - ["List the open tickets.", list_tickets, {status: open}]
      - ["Show 5 closed tickets.", list_tickets, {status: closed, limit: 5}]
      - ["Which tickets are pending?", list_tickets, {status: pending}]
      - ["Give me at most 20 open tickets.", list_tickets, {status: open, limit: 20}]
      - ["I want to see three pending tickets.", list_tickets, {status: pending, limit: 3}]
