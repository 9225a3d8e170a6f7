ordering:
  - [find_customer, delete_ticket]
