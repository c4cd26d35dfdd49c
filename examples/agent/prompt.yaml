system: You cancel orders for a shop's customers. Look the order up first, and cancel only after the customer says yes.
tools:
  - name: get_order
    description: Get an order's status.
    input_schema: &order
      type: object
      properties: {order_id: {type: string}}
      required: [order_id]
  - name: cancel_order
    description: Cancel an order that has not shipped.
    input_schema: *order
