# The simulator's configuration. rules.go reimplements these rules in Go for the model.
approvals: {ttl: 2m}
repeat_window: 2m
act_for: [{workload: runtime, subjects: [bob]}]
upstreams:
  bank:
    url: http://bank.invalid/mcp
    tenants: [north, south]
    timeout: 2s
    concurrency: 2
    tools:
      get:
        kind: read
        object: &order {type: order, id: args.id, lookup: {tool: get, args: {id: args.id}}, owner: object.owner}
      find: {kind: read}
      ship:
        scope: write
        object: {<<: *order, require: object.state == "open"}
        reconcile: &find {tool: find, args: {id: args.id}, committed: result.found, result: result.receipt, settle_after: 2m}
      launch: {run: while_waiting, object: *order}
      pay:
        scope: write
        cost: {usd: args.n}
        clean_failure: result.clean
        compensate: {tool: refund, args: {id: args.id, n: args.n}}
        reconcile: *find
      refund: {once: [args.id], clean_failure: result.clean, reconcile: *find}
      put: {object: &page {type: page, id: args.id}}
      set: {object: *page}
      send: {cost: {usd: args.n}, clean_failure: result.clean, deduplicates: {}}
  kit:
    url: http://kit.invalid/mcp
    tenants: [north, south]
    timeout: 2s
    owner_kit: true
    tools:
      rate: {kind: read}
      book: {once: [args.id], facts: {rate: {tool: rate, args: {id: args.id}}}}
  web:
    command: [web]
    tenants: [north]
    timeout: 2s
    handles:
      tab: {ttl: 1m, close: {tool: close, args: {id: handle}}}
    tools:
      search: {kind: read, untrusted: true, release: result.owner == subject}
      open: {repeat: run, creates: {handle: tab, id: result.handle}}
      use: {repeat: run, uses: {handle: tab, id: args.id, from: [open], to: used}}
      close: {uses: {handle: tab, id: args.id, closes: true}}
rules:
  - {name: routine, tools: [refund, put, set, send, book, open, use, close], then: allow}
  - {name: small, tools: [pay], when: args.n <= 20, then: allow}
  - {name: boss, tools: [pay, ship], when: actor == "boss" && args.n <= 50, then: allow}
  - {name: large, tools: [pay], when: args.n > 50, then: approve, approvers: {role: finance, count: 2}}
  - {name: huge, tools: [pay], when: args.n > 90, then: deny}
  - {name: intern, tools: [pay, set], when: actor == "intern", then: deny}
  - {name: wide, tools: [search], when: args.n > 50, then: approve}
  - {name: misled, tools: [send], when: tainted, then: approve}
  - {name: fragile, tools: [put], when: args.n > 90 && double(args.memo) > 0, then: allow}
