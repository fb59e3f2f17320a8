# A configuration that uses most kinds of value.
x-order: &order
  type: order
  id: args.order_id
  lookup: {tool: get_order, args: {order_id: args.order_id}}
  owner: object.user_id
approvals: {hold: 4s, ttl: 15m, max_standing: 7d}
upstreams:
  files:
    command: [npx, -y, "@modelcontextprotocol/server-filesystem", 007]
    cwd: work
    env: {PORT: 8080, DEBUG: true, VERSION: 1.10, GREETING: "grüß dich"}
  shop:
    url: http://127.0.0.1:9000/mcp
    headers: {Authorization: "Bearer ${SHOP_TOKEN:-none}"}
    tenants: [default, acme]
    timeout: 30s
    untrusted: true
    tools:
      get_order:
      cancel_order:
        kind: effect
        scope: orders:cancel
        object:
          <<: *order
          require: object.status == "pending"
      refund:
        once: args.payment_id
        cost: args.amount
        reconcile:
          tool: find_refund
          args: {payment_id: args.payment_id}
          committed: result.found
          settle_after: 2m
rules:
  - {name: small-refunds, tools: [refund], when: args.amount <= 50, then: allow}
  - name: large-refunds
    tools: refund
    when: >-
      args.amount > 500
      && !tainted
    then: approve
    approvers: {role: finance, count: 2.0}
