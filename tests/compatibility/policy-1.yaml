defensive: true
ordering: [[log_in, pay]]
limits: {steps: 50}
costs: {ask: 40}
mappings: [{key: id, parameter: order_id}]
tools:
  refund: {withheld: true}
  pay: {aliases: [charge], parameter_aliases: {sum: amount}, effects: destructive, withheld_parameters: [token]}
