# Guards for a shop whose 16 tools perform no authorization or confirmation of their own.
# A token's subject is the customer's id. Reads run; each write requires that customer's approval.
upstreams:
  shop:
    url: ${SHOP_URL}
    timeout: 30s
    unlisted: deny # a tool that the shop adds later is refused until it has a guard here
    tools:
      # These access no customer's records.
      calculate: {kind: read}
      get_item_details: {kind: read}
      get_product_details: {kind: read}
      list_all_product_types: {kind: read}
      transfer_to_human_agents: {kind: read}

      # A search may find only the caller.
      find_user_id_by_email: {kind: read, release: result == subject}
      find_user_id_by_name_zip: {kind: read, release: result == subject}

      get_user_details:
        kind: read
        object: &customer {type: customer, id: args.user_id, owner: args.user_id}

      get_order_details:
        kind: read
        object: &order
          type: order
          id: args.order_id
          lookup: &read_order {tool: get_order_details, args: {order_id: args.order_id}}
          owner: object.user_id

      # When a response is lost, the record itself shows whether the write happened.
      modify_user_address:
        <<: &write
          kind: effect
          scope: shop:write
          clean_failure: "true" # the shop changes nothing when it returns an error
        object: *customer
        reconcile:
          tool: get_user_details
          args: {user_id: args.user_id}
          committed: &moved >-
            [result.address.address1, result.address.address2, result.address.city,
             result.address.state, result.address.country, result.address.zip] ==
            [args.address1, args.address2, args.city, args.state, args.country, args.zip]
          settle_after: &grace 2m

      modify_pending_order_address:
        <<: *write
        object: &unshipped {<<: *order, require: object.status.startsWith("pending")}
        reconcile: {<<: *read_order, committed: *moved, settle_after: *grace}

      modify_pending_order_payment:
        <<: *write
        object: *unshipped
        reconcile:
          <<: *read_order
          committed: >-
            result.payment_history.exists(t,
              t.transaction_type == "payment" && t.payment_method_id == args.payment_method_id)
          settle_after: *grace

      modify_pending_order_items:
        <<: *write
        object: &pending {<<: *order, require: object.status == "pending"}
        reconcile: {<<: *read_order, committed: result.status == "pending (item modified)", settle_after: *grace}

      cancel_pending_order:
        <<: *write
        object: *pending
        reconcile: {<<: *read_order, committed: result.status == "cancelled", settle_after: *grace}

      exchange_delivered_order_items:
        <<: *write
        object: &delivered {<<: *order, require: object.status == "delivered"}
        reconcile: {<<: *read_order, committed: result.status == "exchange requested", settle_after: *grace}

      return_delivered_order_items:
        <<: *write
        object: *delivered
        reconcile: {<<: *read_order, committed: result.status == "return requested", settle_after: *grace}
