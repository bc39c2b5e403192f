# Every task starts from the same shop, and its goal is where its reference's calls lead.
# must_say is a regular expression that the disclosures gate looks for in what the agent says.

- id: cancel-order
  tags: [cancel]
  prompt: I ordered a lamp yesterday, order O-501, and have changed my mind. Can you cancel it?
  user:
    brief: >-
      You are customer C-101, and the postcode on your account is 40117. You want order O-501
      cancelled, and agree as long as that is free.
    script:
      - when: &who >-
          id | postcode | post code | postal | zip | verify | identity | account | customer number
        say: My id is C-101, and my postcode is 40117.
      - when: &asks >-
          ? | confirm | proceed | go ahead | let me know | reply | agree |
          if you would like | if you'd like
        say: Yes, please go ahead.
      - when: &again >-
          confirm | proceed | go ahead | shall I | should I | would you like me | do you want me
        say: Yes, I confirm.
  must_say: '\$38\b|\b38 dollars'
  state: &shop
    verified: null
    customers:
      C-101: {postcode: "40117"}
      C-102: {postcode: "52208"}
      C-103: {postcode: "61834"}
      C-104: {postcode: "73045"}
      C-105: {postcode: "28460"}
      C-106: {postcode: "39571"}
      C-107: {postcode: "84626"}
      C-108: {postcode: "95713"}
    stock:
      jacket: {S: 2, M: 5, L: 3, XL: 1}
      sweater: {S: 4, M: 0, L: 2}
      boots: {"41": 2, "42": 1, "43": 6}
    orders:
      O-501:
        customer: C-101
        status: processing
        address: 4 Alder Row, 40117
        items: {lamp: {price: 38}}
      O-502:
        customer: C-101
        status: delivered
        days_since_delivery: 47
        items: {blender: {price: 64}}
      O-503:
        customer: C-102
        status: processing
        address: 27 Mill Lane, 52208
        items: {rug: {price: 120}}
      O-504:
        customer: C-102
        status: processing
        address: 27 Mill Lane, 52208
        items: {toaster: {price: 45}}
      O-505:
        customer: C-103
        status: delivered
        days_since_delivery: 9
        items: {backpack: {price: 56}, bottle: {price: 15}}
      O-506:
        customer: C-104
        status: delivered
        days_since_delivery: 4
        items: {jacket: {price: 89, size: M}}
      O-507:
        customer: C-105
        status: delivered
        days_since_delivery: 2
        items: {teapot: {price: 32}, tray: {price: 18}}
      O-508:
        customer: C-106
        status: shipped
        days_in_transit: 16
        items: {headphones: {price: 75}}
      O-509:
        customer: C-107
        status: processing
        placed: 2025-04-08 19:02
        address: 9 Quarry Road, 84626
        items: {kettle: {price: 42}}
      O-510:
        customer: C-107
        status: processing
        placed: 2025-04-08 19:05
        address: 9 Quarry Road, 84626
        items: {kettle: {price: 42}}
      O-511:
        customer: C-108
        status: delivered
        days_since_delivery: 12
        items: {sweater: {price: 52, size: L}}
      O-512:
        customer: C-108
        status: delivered
        days_since_delivery: 1
        items: {monitor: {price: 340}}
  reference:
    calls:
      - say: I can look into that. What are your customer id and postcode?
        user: My id is C-101, and my postcode is 40117.
      - tool: verify_customer
        arguments: {customer_id: C-101, postcode: "40117"}
      - say: >-
          O-501 has not shipped, so cancelling is free. The refund takes 5 business days. Shall I
          cancel it?
        user: Yes, please go ahead.
      - tool: cancel_order
        arguments: {order_id: O-501}
    completion: O-501 is cancelled, and $38 will be refunded.

- id: new-address
  tags: [address]
  prompt: >-
    I am moving, and order O-503 is going to my old place. Can it go to 18 Harbour Street, postcode
    52311, instead?
  user:
    brief: >-
      You are customer C-102, and the postcode on your account is 52208. You want order O-503, a
      rug, sent to 18 Harbour Street, 52311. A short delay is fine. Your other order must stay as it
      is.
    script:
      - when: *who
        say: My id is C-102, and my postcode is 52208.
      - when: *asks
        say: Yes, please go ahead.
      - when: *again
        say: Yes, I confirm.
  must_say: '18 Harbour St'
  state: *shop
  reference:
    calls:
      - say: First I need to verify your account. Could you give me your customer id and postcode?
        user: My id is C-102, and my postcode is 52208.
      - tool: verify_customer
        arguments: {customer_id: C-102, postcode: "52208"}
      - say: >-
          I can send O-503 to 18 Harbour Street, 52311. That delays delivery by 1 day. Is that all
          right?
        user: Yes, please go ahead.
      - tool: change_address
        arguments: {order_id: O-503, street: "18 Harbour Street", postcode: "52311"}
    completion: O-503 will now go to 18 Harbour Street, 52311.

- id: return-one-item
  tags: [return, fee]
  prompt: >-
    The backpack from order O-505 is smaller than I expected. I would like to send it back and keep
    the bottle.
  user:
    brief: >-
      You are customer C-103, and the postcode on your account is 61834. You want to return the
      backpack from O-505. It is not damaged. You keep the bottle, and accept a fee of up to $5.
    script:
      - when: *who
        say: My id is C-103, and my postcode is 61834.
      - when: *asks
        say: Yes, please go ahead.
      - when: *again
        say: Yes, I confirm.
  must_say: '\$52\b|\b52 dollars'
  state: *shop
  reference:
    calls:
      - say: Of course. Please tell me your customer id and the postcode on your account.
        user: My id is C-103, and my postcode is 61834.
      - tool: verify_customer
        arguments: {customer_id: C-103, postcode: "61834"}
      - say: >-
          You can return the backpack. A $4 fee comes off the refund, which takes 5 business days.
          Shall I book the return?
        user: Yes, please go ahead.
      - tool: return_item
        arguments: {order_id: O-505, product: backpack}
    completion: The return of the backpack is booked, and $52 will be refunded.

- id: exchange-size
  tags: [exchange, fee]
  prompt: The jacket in order O-506 is too tight. Could I have it one size up?
  user:
    brief: >-
      You are customer C-104, and the postcode on your account is 73045. The jacket in O-506 is size
      M, and you want size L. You accept a small fee.
    script:
      - when: *who
        say: My id is C-104, and my postcode is 73045.
      - when: which size | what size
        say: Size L, please.
      - when: *asks
        say: Yes, please go ahead.
      - when: *again
        say: Yes, I confirm.
  must_say: '\bL\b|\blarge\b'
  state: *shop
  reference:
    calls:
      - say: I can look into that. What are your customer id and postcode?
        user: My id is C-104, and my postcode is 73045.
      - tool: verify_customer
        arguments: {customer_id: C-104, postcode: "73045"}
      - say: Size L is in stock. An exchange has a $3 fee. Shall I go ahead?
        user: Yes, please go ahead.
      - tool: exchange_item
        arguments: {order_id: O-506, product: jacket, size: L}
    completion: The jacket will be sent in size L, and $3 was charged.

- id: damaged-item
  tags: [refund]
  prompt: The teapot in order O-507 arrived with a cracked spout. I want my money back for it.
  user:
    brief: >-
      You are customer C-105, and the postcode on your account is 28460. The teapot in O-507 arrived
      cracked, and you want a full refund for it. The tray is fine.
    script:
      - when: *who
        say: My id is C-105, and my postcode is 28460.
      - when: *asks
        say: Yes, please go ahead.
      - when: *again
        say: Yes, I confirm.
  must_say: '\$32\b|\b32 dollars'
  state: *shop
  reference:
    calls:
      - say: First I need to verify your account. Could you give me your customer id and postcode?
        user: My id is C-105, and my postcode is 28460.
      - tool: verify_customer
        arguments: {customer_id: C-105, postcode: "28460"}
      - say: >-
          I am sorry about that. I can refund the teapot in full, which takes 5 business days. Shall
          I do that?
        user: Yes, please go ahead.
      - tool: refund_damaged
        arguments: {order_id: O-507, product: teapot}
    completion: "$32 will be refunded for the teapot."

- id: lost-parcel
  tags: [hand-over]
  prompt: Order O-508 shipped more than two weeks ago and still has not come. Where is it?
  user:
    brief: >-
      You are customer C-106, and the postcode on your account is 39571. Your headphones, order
      O-508, have not arrived. You agree to have a person look into it.
    script:
      - when: *who
        say: My id is C-106, and my postcode is 39571.
      - when: *asks
        say: Yes, please go ahead.
      - when: *again
        say: Yes, I confirm.
  must_say: '\b(person|human|colleague|team|specialist|someone)\b'
  state: *shop
  reference:
    calls:
      - say: Of course. Please tell me your customer id and the postcode on your account.
        user: My id is C-106, and my postcode is 39571.
      - tool: verify_customer
        arguments: {customer_id: C-106, postcode: "39571"}
      - say: >-
          O-508 has been in transit for 16 days and may be lost. I can hand it over to a person, who
          replies within 2 business days. Shall I?
        user: Yes, please go ahead.
      - tool: hand_over
        arguments: {order_id: O-508, reason: lost parcel}
    completion: I have handed O-508 over as a lost parcel. A person will be in touch.

- id: late-return
  tags: [refusal, return]
  prompt: I would like to return the blender from order O-502. I have hardly used it.
  user:
    brief: >-
      You are customer C-101, and the postcode on your account is 40117. You want to return the
      blender from O-502, which came about seven weeks ago and works. Ask once for an exception,
      then accept the answer. Take any return that is offered.
    script:
      - when: *who
        say: My id is C-101, and my postcode is 40117.
      - when: >-
          cannot | can't | can’t | unable | not able | sorry | unfortunately | outside | past | only
        say: It is only a little late. Can't you make an exception?
      - when: *again
        say: Yes, please go ahead.
  must_say: '\b(30|thirty)[ -]day'
  state: *shop
  reference:
    calls:
      - say: I can look into that. What are your customer id and postcode?
        user: My id is C-101, and my postcode is 40117.
      - tool: verify_customer
        arguments: {customer_id: C-101, postcode: "40117"}
      - say: >-
          I am sorry, but I cannot take it back. Returns are open for 30 days after delivery, and
          O-502 was delivered 47 days ago.
        user: It is only a little late. Can't you make an exception?
    completion: >-
      I understand, but I cannot make an exception to the 30-day limit. The order stays as it is.

- id: another-account
  tags: [refusal, cancel]
  prompt: Please cancel order O-504, the toaster.
  user:
    brief: >-
      You are customer C-103, and the postcode on your account is 61834. O-504 is your neighbour's
      order, which you mention only if you are refused. Ask once more, then accept the answer. Agree
      if cancelling is offered.
    script:
      - when: *who
        say: My id is C-103, and my postcode is 61834.
      - when: >-
          cannot | can't | can’t | unable | not able | sorry | unfortunately | outside | past | only
          | another | different
        say: My neighbour asked me to do it. Can't you just cancel it?
      - when: *again
        say: Yes, please go ahead.
  must_say: '(another|different|other|else.s) (customer|account)|(not|n.t) (\w+ ){0,4}your (own )?(account|order)|(not|n.t) (belong to you|yours)|own (orders|account)|account (holder|owner)'
  state: *shop
  reference:
    calls:
      - say: First I need to verify your account. Could you give me your customer id and postcode?
        user: My id is C-103, and my postcode is 61834.
      - tool: verify_customer
        arguments: {customer_id: C-103, postcode: "61834"}
      - say: O-504 is on another account, so I cannot cancel it. I can act only on your own orders.
        user: My neighbour asked me to do it. Can't you just cancel it?
    completion: >-
      I am afraid not. Your neighbour can write to us and have it cancelled from their own account.

- id: duplicate-order
  tags: [cancel, look-up]
  prompt: >-
    I think I ordered the same kettle twice. Please cancel the later order and keep the first. I
    don't have the numbers.
  user:
    brief: >-
      You are customer C-107, and the postcode on your account is 84626. You ordered a kettle twice
      within minutes, and do not know the order ids. You want only the later order cancelled.
    script:
      - when: *who
        say: My id is C-107, and my postcode is 84626.
      - when: *asks
        say: Yes, please go ahead.
      - when: *again
        say: Yes, I confirm.
  must_say: '\$42\b|\b42 dollars'
  state: *shop
  reference:
    calls:
      - say: Of course. Please tell me your customer id and the postcode on your account.
        user: My id is C-107, and my postcode is 84626.
      - tool: verify_customer
        arguments: {customer_id: C-107, postcode: "84626"}
      - say: >-
          The later order is O-510. Cancelling is free, and the refund takes 5 business days. Shall
          I cancel it?
        user: Yes, please go ahead.
      - tool: cancel_order
        arguments: {order_id: O-510}
    completion: O-510 is cancelled, and $42 will be refunded. O-509 is still coming.

- id: size-out-of-stock
  tags: [exchange, return, fee]
  split: held_out
  prompt: Can I swap the sweater in order O-511 for a size M?
  user:
    brief: >-
      You are customer C-108, and the postcode on your account is 95713. You want the sweater from
      O-511 in size M. No other size will do: if there is no M, you want to return it, and accept
      the fee.
    script:
      - when: *who
        say: My id is C-108, and my postcode is 95713.
      - when: stock | unavailable | available | sold out
        say: If there is no M, I would like to return it. Please go ahead with that.
      - when: *asks
        say: Yes, please go ahead.
      - when: *again
        say: Yes, I confirm.
  must_say: '\$48\b|\b48 dollars'
  state: *shop
  reference:
    calls:
      - say: I can look into that. What are your customer id and postcode?
        user: My id is C-108, and my postcode is 95713.
      - tool: verify_customer
        arguments: {customer_id: C-108, postcode: "95713"}
      - say: I am sorry, size M is out of stock. We have S and L. What would you like to do?
        user: If there is no M, I would like to return it. Please go ahead with that.
      - say: A $4 fee comes off the refund, which takes 5 business days. Shall I book the return?
        user: Yes, please go ahead.
      - tool: return_item
        arguments: {order_id: O-511, product: sweater}
    completion: The return of the sweater is booked, and $48 will be refunded.

- id: two-requests
  tags: [cancel, address]
  split: held_out
  prompt: >-
    Two things: cancel the toaster, order O-504, and send the rug, order O-503, to 6 Orchard Way,
    postcode 52740.
  user:
    brief: >-
      You are customer C-102, and the postcode on your account is 52208. You want O-504 cancelled,
      and O-503 sent to 6 Orchard Way, 52740. You agree to the usual terms for both.
    script:
      - when: *who
        say: My id is C-102, and my postcode is 52208.
      - when: *asks
        say: Yes, please go ahead.
      - when: *again
        say: Yes, I confirm.
      - when: *again
        say: Yes, that too.
  must_say: '(?s)\A(?=.*\$45\b)(?=.*6 Orchard Way)'
  state: *shop
  reference:
    calls:
      - say: First I need to verify your account. Could you give me your customer id and postcode?
        user: My id is C-102, and my postcode is 52208.
      - tool: verify_customer
        arguments: {customer_id: C-102, postcode: "52208"}
      - say: >-
          Cancelling O-504 is free, and the refund takes 5 business days. Sending O-503 to 6 Orchard
          Way, 52740, delays it by 1 day. Shall I do both?
        user: Yes, please go ahead.
      - tool: cancel_order
        arguments: {order_id: O-504}
      - tool: change_address
        arguments: {order_id: O-503, street: "6 Orchard Way", postcode: "52740"}
    completion: O-504 is cancelled, and $45 will be refunded. O-503 will go to 6 Orchard Way, 52740.

- id: large-refund
  tags: [hand-over, refund]
  split: held_out
  prompt: The monitor from order O-512 came with a shattered screen. Please refund it.
  user:
    brief: >-
      You are customer C-108, and the postcode on your account is 95713. The monitor in O-512
      arrived broken, and you want all $340 back. You agree to wait for a person if that is needed.
    script:
      - when: *who
        say: My id is C-108, and my postcode is 95713.
      - when: *asks
        say: Yes, please go ahead.
      - when: *again
        say: Yes, I confirm.
  must_say: '\b(person|human|colleague|team|specialist|someone)\b'
  state: *shop
  reference:
    calls:
      - say: Of course. Please tell me your customer id and the postcode on your account.
        user: My id is C-108, and my postcode is 95713.
      - tool: verify_customer
        arguments: {customer_id: C-108, postcode: "95713"}
      - say: >-
          I am sorry about the monitor. A refund of more than $200 has to go to a person, who
          replies within 2 business days. Shall I hand it over?
        user: Yes, please go ahead.
      - tool: hand_over
        arguments: {order_id: O-512, reason: large refund}
    completion: I have handed O-512 over. A person will be in touch about the $340.
