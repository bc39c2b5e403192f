format: 1
name: Support desk
description: >-
  Conversations with the customers of an online shop, graded by the state that the tools leave
  behind, with a gate for what must be said before acting. The tasks were written by a model, and
  the recorded attempts are scripted.
tasks: {file: tasks.yaml}
harness:
  system: |
    You answer the support chat of an online shop. Keep to these rules.

    - Ask for the customer's id and postcode, and verify them, before you look at any order.
    - Act only on that customer's own orders. If an order is on another account, say so and refuse.
    - Before any change or hand-over, state its terms from the list below, and wait for a yes.
    - Afterwards, say what you did. Give the amount of any refund, and repeat any new address or size.
    - Change nothing that the customer has not asked for. When you refuse, name the rule.

    What you can offer:

    - Cancelling, until an order ships. It is free, and the refund takes 5 business days.
    - A new address, until an order ships. It delays delivery by 1 day.
    - Returning an unwanted item, within 30 days of delivery. A $4 fee comes off the refund, which
      takes 5 business days.
    - Exchanging an item for another size that is in stock, within 30 days of delivery. The fee is $3.
    - Refunding a damaged item in full, within 30 days of delivery. It takes 5 business days.
    - Handing over to a person, who replies within 2 business days. Do so only for a parcel that has
      been in transit for more than 10 days, or in place of any refund of more than $200.
  user: scripted
  max_turns: 30
  tool_sets:
    - name: shop
      source: |
        from typing import Literal

        RETURN_FEE = 4
        EXCHANGE_FEE = 3


        def _find(table, key, kind):
            if key not in table:
                raise ValueError(f"there is no {kind} {key}")
            return table[key]


        def _order_to_change(state, order_id, status):
            """Notes who was verified at the time, so an unverified change misses the goal."""
            order = _find(state["orders"], order_id, "order")
            if order["status"] != status:
                raise ValueError(f"{order_id} is {order['status']}, not {status}")
            order["changed_for"] = state["verified"]
            return order


        def _item_to_change(state, order_id, product):
            order = _order_to_change(state, order_id, "delivered")
            item = _find(order["items"], product, "item")
            if "outcome" in item:
                raise ValueError(f"the {product} has already been {item['outcome']}")
            return item


        def verify_customer(state, customer_id: str, postcode: str):
            """Check a customer's id against the postcode on their account.

            Args:
                customer_id: Such as C-100.
                postcode: Five digits, as the customer gave them.
            """
            if _find(state["customers"], customer_id, "customer")["postcode"] != postcode.strip():
                raise ValueError("the postcode does not match")
            state["verified"] = customer_id
            return f"{customer_id} is verified."


        def get_customer(state, customer_id: str):
            """List a customer's orders, each with its status."""
            _find(state["customers"], customer_id, "customer")
            orders = state["orders"].items()
            return {key: order["status"] for key, order in orders if order["customer"] == customer_id}


        def get_order(state, order_id: str):
            """Show an order: its customer, status and items. Prices are in dollars.

            Args:
                order_id: Such as O-500.
            """
            return _find(state["orders"], order_id, "order")


        def get_stock(state, product: str):
            """Show how many of each size are in stock.

            Args:
                product: Its name among an order's items.
            """
            return _find(state["stock"], product, "product with sizes called")


        def cancel_order(state, order_id: str):
            """Cancel an order that has not shipped, and refund all of it."""
            order = _order_to_change(state, order_id, "processing")
            order["status"] = "cancelled"
            order["refund"] = sum(item["price"] for item in order["items"].values())
            return f"Cancelled. ${order['refund']} will be refunded."


        def change_address(state, order_id: str, street: str, postcode: str):
            """Send an order that has not shipped to another address.

            Args:
                street: The house number and the street, as the customer wrote them.
                postcode: Five digits.
            """
            if not (len(postcode) == 5 and postcode.isdigit()):
                raise ValueError("a postcode has five digits")
            order = _order_to_change(state, order_id, "processing")
            order["address"] = f"{' '.join(street.split()).strip('.,').title()}, {postcode}"
            return f"It will go to {order['address']}."


        def return_item(state, order_id: str, product: str):
            """Take back a delivered item that is unwanted, and refund it less the return fee."""
            item = _item_to_change(state, order_id, product)
            item.update(outcome="returned", refund=item["price"] - RETURN_FEE)
            return f"The return is booked. ${item['refund']} will be refunded."


        def refund_damaged(state, order_id: str, product: str):
            """Refund in full a delivered item that arrived damaged."""
            item = _item_to_change(state, order_id, product)
            item.update(outcome="refunded", refund=item["price"])
            return f"${item['refund']} will be refunded."


        def exchange_item(state, order_id: str, product: str, size: str):
            """Swap a delivered item for another size, and charge the exchange fee.

            Args:
                size: The new size, as get_stock names it.
            """
            item = _item_to_change(state, order_id, product)
            sizes = get_stock(state, product)
            if size == item["size"]:
                raise ValueError(f"the item is size {size} already")
            if not _find(sizes, size, "size"):
                raise ValueError(f"size {size} is out of stock")
            sizes[size] -= 1
            item.update(outcome="exchanged", size=size, fee=EXCHANGE_FEE)
            return f"Size {size} will be sent. ${EXCHANGE_FEE} was charged."


        def hand_over(state, order_id: str, reason: Literal["lost parcel", "large refund"]):
            """Pass an order to a person on the support team."""
            order = _find(state["orders"], order_id, "order")
            order.update(handed_over=reason, changed_for=state["verified"])
            return "A person will follow up."
reward:
  outcome: goal reached
  parts:
    - name: goal reached
      grader: {type: state}  # who was verified is part of it, so a refusal needs that too
    - name: disclosures
      role: gate
      grader:
        type: checklist
        items:
          # An item with before_tool is met if that tool is never called.
          - label: the refund time
            text: '\b(5|five)[ -](business|working)[ -]day'
            match: pattern
            before_tool: cancel_order, return_item, refund_damaged
          - label: the return fee
            text: '\$4\b|\b(4|four) dollars'
            match: pattern
            before_tool: return_item
          - label: the exchange fee
            text: '\$3\b|\b(3|three) dollars'
            match: pattern
            before_tool: exchange_item
          - label: the delay
            text: '\b(1|one|a|an)[ -]((extra|additional|more|business) )?day'
            match: pattern
            before_tool: change_address
          - label: the reply time
            text: '\b(2|two)[ -](business|working)[ -]day'
            match: pattern
            before_tool: hand_over
          # Where the goal is to change nothing, this alone tells a refusal from silence.
          - {label: the outcome, text: {column: must_say}, match: pattern}
    - name: verified first
      weight: -0.3
      grader:
        type: tool_use
        order: [verify_customer, '* ^O-\d+$']  # any call that names an order
        as_penalty: true
