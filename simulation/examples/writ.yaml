# The configuration for the examples. Start its upstream with: go run ./simulation/cmd/shop
upstreams:
  shop:
    url: http://127.0.0.1:9000/mcp
    owner_kit: true
    tools:
      get_order:
        object: &order
          type: order
          id: args.order_id
          lookup: {tool: get_order, args: {order_id: args.order_id}}
          owner: object.user_id
      list_orders:
        object: {type: user, id: args.user_id, owner: args.user_id}
      cancel_order:
        object: {<<: *order, require: object.status == "pending"}
      refund:
        once: [args.payment_id]
rules:
  - {name: small-refunds, tools: [refund], when: args.amount <= 50, then: allow}
