openapi: 3.1.0
info: {title: Billing, version: "1"}
paths:
  /payments/{payment_id}:
    get:
      operationId: get_payment
      summary: Get a payment
      parameters:
        - $ref: '#/components/parameters/PaymentID'
        - {name: expand, in: query, schema: {type: array, items: {type: string}}}
      responses:
        '200': {description: The payment}
  /payments/{payment_id}/refunds:
    post:
      operationId: refund
      summary: Refund a payment
      parameters:
        - $ref: '#/components/parameters/PaymentID'
        - {name: Idempotency-Key, in: header, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [amount]
              properties:
                amount: {type: integer, minimum: 1, description: The amount in cents}
      responses:
        '201': {description: The refund}
        '402': {description: The bank declined the refund}
components:
  parameters:
    PaymentID: {name: payment_id, in: path, required: true, schema: {type: string}}
