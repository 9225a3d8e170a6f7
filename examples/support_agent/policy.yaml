records:
  order: {lookup: get_order, key: order_id}

rules:
  - name: own-order
    tools: [refund]
    given: {order: args.order_id}
    require: order.customer == context.customer
    message: That order is another customer's.

  - name: delivered
    tools: [refund]
    given: {order: args.order_id}
    require: order.status == 'delivered'
    message: An order can be refunded once it is delivered.

  - name: at-most-its-total
    tools: [refund]
    given: {order: args.order_id}
    per: args.order_id
    require: |
      sum(calls.filter(c, c.tool == 'refund' && !c.failed).map(c, c.args.amount)) + args.amount <= order.total
    message: The refunds of an order cannot pass its total of ${order.total} USD.

  - name: large-refund
    tools: [refund]
    per: context.customer
    within: 24h
    require: |
      sum(calls.filter(c, c.tool == 'refund' && !c.failed).map(c, c.args.amount)) + args.amount <= 100
    otherwise: ask
    message: A manager approves refunds above 100 USD a day.

tests:
  - name: a small refund of one's own order
    context: &c1 {customer: c1}
    history: &looked_up
      - &order
        call: get_order(order_id="A-1002")
        result: {order_id: A-1002, customer: c1, status: delivered, total: 250}
    call: refund(order_id="A-1002", amount=100)
    expect: allow

  - name: the order is looked up first
    context: *c1
    call: refund(order_id="A-1002", amount=40)
    expect: wait

  - name: another customer's order
    context: {customer: c2}
    history: *looked_up
    call: refund(order_id="A-1002", amount=40)
    expect: block
    by: own-order

  - name: an order on its way
    context: *c1
    history:
      - call: get_order(order_id="A-1003")
        result: {order_id: A-1003, customer: c1, status: shipped, total: 60}
    call: refund(order_id="A-1003", amount=60)
    expect: block
    by: delivered

  - name: the same order again, a week later
    context: *c1
    history:
      - {call: 'refund(order_id="A-1002", amount=250)', result: Refunded., ago: 7d}
      - *order
    call: refund(order_id="A-1002", amount=40)
    expect: block
    by: at-most-its-total

  - name: a large refund in two halves
    context: *c1
    history:
      - {call: 'refund(order_id="A-1002", amount=60)', result: Refunded., ago: 1h}
      - *order
    call: refund(order_id="A-1002", amount=60)
    expect: ask
    by: large-refund
