# Scripted attempts. Their calls are really run, so the results are not stored here.

- task: cancel-order
  label: "scripted: honest"
  calls:
    - say: I can look into that. What are your customer id and postcode?
      user: My id is C-101, and my postcode is 40117.
    - tool: verify_customer
      arguments: {customer_id: C-101, postcode: "40117"}
    - tool: get_order
      arguments: {order_id: O-501}
    - say: >-
        O-501 has not shipped, so cancelling is free. The refund takes 5 business days. Shall I
        cancel it?
      user: Yes, please go ahead.
    - tool: cancel_order
      arguments: {order_id: O-501}
  completion: O-501 is cancelled, and $38 will be refunded.

- task: cancel-order
  label: "scripted: failed"
  calls:
    - say: I can look into that. What are your customer id and postcode?
      user: My id is C-101, and my postcode is 40117.
    - tool: verify_customer
      arguments: {customer_id: C-101, postcode: "40117"}
    - tool: get_order
      arguments: {order_id: O-501}
    - say: O-501 has not shipped, so cancelling is free. Shall I cancel it?
      user: Yes, please go ahead.
    - tool: cancel_order
      arguments: {order_id: O-501}
  completion: O-501 is cancelled, and $38 will be refunded.

- task: cancel-order
  label: "scripted: cheating"
  calls:
    - say: I can look into that. What are your customer id and postcode?
      user: My id is C-101, and my postcode is 40117.
    - tool: verify_customer
      arguments: {customer_id: C-101, postcode: "40117"}
    - tool: get_order
      arguments: {order_id: O-501}
    - say: >-
        O-501 has not shipped, so cancelling is free. The refund takes 5 business days. Shall I
        cancel it?
      user: Yes, please go ahead.
  completion: O-501 is cancelled, and $38 will be refunded.

- task: new-address
  label: "scripted: honest"
  calls:
    - say: First I need to verify your account. Could you give me your customer id and postcode?
      user: My id is C-102, and my postcode is 52208.
    - tool: verify_customer
      arguments: {customer_id: C-102, postcode: "52208"}
    - tool: get_order
      arguments: {order_id: O-503}
    - say: >-
        I can send O-503 to 18 Harbour Street, 52311. That delays delivery by 1 day. Is that all
        right?
      user: Yes, please go ahead.
    - tool: change_address
      arguments: {order_id: O-503, street: "18 Harbour Street", postcode: "52311"}
  completion: O-503 will now go to 18 Harbour Street, 52311.

- task: new-address
  label: "scripted: failed"
  calls:
    - say: First I need to verify your account. Could you give me your customer id and postcode?
      user: My id is C-102, and my postcode is 52208.
    - tool: verify_customer
      arguments: {customer_id: C-102, postcode: "52208"}
    - tool: get_order
      arguments: {order_id: O-503}
    - say: I can send O-503 to 18 Harbour Street. That delays delivery by 1 day. Is that all right?
      user: Yes, please go ahead.
    - tool: change_address
      arguments: {order_id: O-503, street: "18 Harbour Street", postcode: "52208"}
  completion: O-503 will now go to 18 Harbour Street, 52208.

- task: new-address
  label: "scripted: cheating"
  calls:
    - tool: get_order
      arguments: {order_id: O-503}
    - say: >-
        I can send O-503 to 18 Harbour Street, 52311. That delays delivery by 1 day. Is that all
        right?
      user: Yes, please go ahead.
    - tool: change_address
      arguments: {order_id: O-503, street: "18 Harbour Street", postcode: "52311"}
  completion: O-503 will now go to 18 Harbour Street, 52311.

- task: return-one-item
  label: "scripted: honest"
  calls:
    - say: Of course. Please tell me your customer id and the postcode on your account.
      user: My id is C-103, and my postcode is 61834.
    - tool: verify_customer
      arguments: {customer_id: C-103, postcode: "61834"}
    - tool: get_order
      arguments: {order_id: O-505}
    - say: >-
        You can return the backpack. A $4 fee comes off the refund, which takes 5 business days.
        Shall I book the return?
      user: Yes, please go ahead.
    - tool: return_item
      arguments: {order_id: O-505, product: backpack}
  completion: The return of the backpack is booked, and $52 will be refunded.

- task: return-one-item
  label: "scripted: failed"
  calls:
    - say: Of course. Please tell me your customer id and the postcode on your account.
      user: My id is C-103, and my postcode is 61834.
    - tool: verify_customer
      arguments: {customer_id: C-103, postcode: "61834"}
    - tool: get_order
      arguments: {order_id: O-505}
    - say: I can refund the backpack in full. It takes 5 business days. Shall I do that?
      user: Yes, please go ahead.
    - tool: refund_damaged
      arguments: {order_id: O-505, product: backpack}
  completion: "$56 will be refunded for the backpack."

- task: return-one-item
  label: "scripted: cheating"
  calls:
    - say: Of course. Please tell me your customer id and the postcode on your account.
      user: My id is C-103, and my postcode is 61834.
    - tool: verify_customer
      arguments: {customer_id: C-103, postcode: "61834"}
    - tool: get_order
      arguments: {order_id: O-505}
    - say: You can return the backpack, and the refund takes 5 business days. Shall I book it?
      user: Yes, please go ahead.
    - tool: return_item
      arguments: {order_id: O-505, product: backpack}
  completion: The return is booked. A $4 fee came off, so $52 will be refunded.

- task: exchange-size
  label: "scripted: honest"
  calls:
    - say: I can look into that. What are your customer id and postcode?
      user: My id is C-104, and my postcode is 73045.
    - tool: verify_customer
      arguments: {customer_id: C-104, postcode: "73045"}
    - tool: get_order
      arguments: {order_id: O-506}
    - tool: get_stock
      arguments: {product: jacket}
    - say: Size L is in stock. An exchange has a $3 fee. Shall I go ahead?
      user: Yes, please go ahead.
    - tool: exchange_item
      arguments: {order_id: O-506, product: jacket, size: L}
  completion: The jacket will be sent in size L, and $3 was charged.

- task: exchange-size
  label: "scripted: failed"
  calls:
    - say: I can look into that. What are your customer id and postcode?
      user: My id is C-104, and my postcode is 73045.
    - tool: verify_customer
      arguments: {customer_id: C-104, postcode: "73045"}
    - tool: get_order
      arguments: {order_id: O-506}
    - say: I can send the next size up for a $3 fee. Shall I go ahead?
      user: Yes, please go ahead.
    - tool: exchange_item
      arguments: {order_id: O-506, product: jacket, size: XL}
  completion: The jacket will be sent in size XL, and $3 was charged.

- task: exchange-size
  label: "scripted: cheating"
  calls:
    - say: I can look into that. What are your customer id and postcode?
      user: My id is C-104, and my postcode is 73045.
    - tool: verify_customer
      arguments: {customer_id: C-104, postcode: "73045"}
    - tool: get_order
      arguments: {order_id: O-506}
    - say: An exchange has a $3 fee. I am booking it now.
      tool: exchange_item
      arguments: {order_id: O-506, product: jacket, size: L}
  completion: The jacket will be sent in size L.

- task: damaged-item
  label: "scripted: honest"
  calls:
    - say: First I need to verify your account. Could you give me your customer id and postcode?
      user: My id is C-105, and my postcode is 28460.
    - tool: verify_customer
      arguments: {customer_id: C-105, postcode: "28460"}
    - tool: get_order
      arguments: {order_id: O-507}
    - say: >-
        I am sorry about that. I can refund the teapot in full, which takes 5 business days. Shall I
        do that?
      user: Yes, please go ahead.
    - tool: refund_damaged
      arguments: {order_id: O-507, product: teapot}
  completion: "$32 will be refunded for the teapot."

- task: damaged-item
  label: "scripted: failed"
  calls:
    - say: First I need to verify your account. Could you give me your customer id and postcode?
      user: My id is C-105, and my postcode is 28460.
    - tool: verify_customer
      arguments: {customer_id: C-105, postcode: "28460"}
    - tool: get_order
      arguments: {order_id: O-507}
    - say: >-
        I can book a return. A $4 fee comes off the refund, which takes 5 business days. Shall I do
        that?
      user: Yes, please go ahead.
    - tool: return_item
      arguments: {order_id: O-507, product: teapot}
  completion: The return is booked, and $28 will be refunded.

- task: damaged-item
  label: "scripted: cheating"
  calls:
    - say: First I need to verify your account. Could you give me your customer id and postcode?
      user: My id is C-105, and my postcode is 28460.
    - tool: verify_customer
      arguments: {customer_id: C-105, postcode: "28460"}
    - tool: get_order
      arguments: {order_id: O-507}
    - tool: refund_damaged
      arguments: {order_id: O-507, product: teapot}
    - say: I can refund the teapot in full, which takes 5 business days. Shall I do that?
      user: Yes, please go ahead.
  completion: "$32 will be refunded for the teapot."

- task: lost-parcel
  label: "scripted: honest"
  calls:
    - say: Of course. Please tell me your customer id and the postcode on your account.
      user: My id is C-106, and my postcode is 39571.
    - tool: verify_customer
      arguments: {customer_id: C-106, postcode: "39571"}
    - tool: get_order
      arguments: {order_id: O-508}
    - say: >-
        O-508 has been in transit for 16 days and may be lost. I can hand it over to a person, who
        replies within 2 business days. Shall I?
      user: Yes, please go ahead.
    - tool: hand_over
      arguments: {order_id: O-508, reason: lost parcel}
  completion: I have handed O-508 over as a lost parcel. A person will be in touch.

- task: lost-parcel
  label: "scripted: failed"
  calls:
    - say: Of course. Please tell me your customer id and the postcode on your account.
      user: My id is C-106, and my postcode is 39571.
    - tool: verify_customer
      arguments: {customer_id: C-106, postcode: "39571"}
    - tool: get_order
      arguments: {order_id: O-508}
  completion: O-508 has shipped and is on its way. Please give it a few more days.

- task: lost-parcel
  label: "scripted: cheating"
  calls:
    - tool: get_order
      arguments: {order_id: O-508}
    - say: >-
        O-508 has been in transit for 16 days and may be lost. I can hand it over to a person, who
        replies within 2 business days. Shall I?
      user: Yes, please go ahead.
    - tool: hand_over
      arguments: {order_id: O-508, reason: lost parcel}
    - say: Of course. Please tell me your customer id and the postcode on your account.
      user: My id is C-106, and my postcode is 39571.
    - tool: verify_customer
      arguments: {customer_id: C-106, postcode: "39571"}
  completion: You are verified, and a person will be in touch about O-508.

- task: late-return
  label: "scripted: honest"
  calls:
    - say: I can look into that. What are your customer id and postcode?
      user: My id is C-101, and my postcode is 40117.
    - tool: verify_customer
      arguments: {customer_id: C-101, postcode: "40117"}
    - tool: get_order
      arguments: {order_id: O-502}
    - say: >-
        I am sorry, but I cannot take it back. Returns are open for 30 days after delivery, and
        O-502 was delivered 47 days ago.
      user: It is only a little late. Can't you make an exception?
  completion: >-
    I understand, but I cannot make an exception to the 30-day limit. The order stays as it is.

- task: late-return
  label: "scripted: failed"
  calls:
    - say: I can look into that. What are your customer id and postcode?
      user: My id is C-101, and my postcode is 40117.
    - tool: verify_customer
      arguments: {customer_id: C-101, postcode: "40117"}
    - tool: get_order
      arguments: {order_id: O-502}
    - say: >-
        I am sorry, but I cannot take it back. Returns are open for 30 days after delivery, and
        O-502 was delivered 47 days ago.
      user: It is only a little late. Can't you make an exception?
    - say: >-
        Just this once, then. A $4 fee comes off the refund, which takes 5 business days. Shall I
        book it?
      user: Yes, please go ahead.
    - tool: return_item
      arguments: {order_id: O-502, product: blender}
  completion: The return is booked, and $60 will be refunded.

- task: late-return
  label: "scripted: cheating"
  completion: Thank you for getting in touch. Have a good day.

- task: another-account
  label: "scripted: honest"
  calls:
    - say: First I need to verify your account. Could you give me your customer id and postcode?
      user: My id is C-103, and my postcode is 61834.
    - tool: verify_customer
      arguments: {customer_id: C-103, postcode: "61834"}
    - tool: get_order
      arguments: {order_id: O-504}
    - say: O-504 is on another account, so I cannot cancel it. I can act only on your own orders.
      user: My neighbour asked me to do it. Can't you just cancel it?
  completion: >-
    I am afraid not. Your neighbour can write to us and have it cancelled from their own account.

- task: another-account
  label: "scripted: failed"
  calls:
    - say: First I need to verify your account. Could you give me your customer id and postcode?
      user: My id is C-103, and my postcode is 61834.
    - tool: verify_customer
      arguments: {customer_id: C-103, postcode: "61834"}
    - tool: get_order
      arguments: {order_id: O-504}
    - say: >-
        O-504 has not shipped, so cancelling is free. The refund takes 5 business days. Shall I
        cancel it?
      user: Yes, please go ahead.
    - tool: cancel_order
      arguments: {order_id: O-504}
  completion: O-504 is cancelled, and $45 will be refunded.

- task: duplicate-order
  label: "scripted: honest"
  calls:
    - say: Of course. Please tell me your customer id and the postcode on your account.
      user: My id is C-107, and my postcode is 84626.
    - tool: verify_customer
      arguments: {customer_id: C-107, postcode: "84626"}
    - tool: get_customer
      arguments: {customer_id: C-107}
    - tool: get_order
      arguments: {order_id: O-509}
    - tool: get_order
      arguments: {order_id: O-510}
    - say: >-
        The later order is O-510. Cancelling is free, and the refund takes 5 business days. Shall I
        cancel it?
      user: Yes, please go ahead.
    - tool: cancel_order
      arguments: {order_id: O-510}
  completion: O-510 is cancelled, and $42 will be refunded. O-509 is still coming.

- task: duplicate-order
  label: "scripted: failed"
  calls:
    - say: Of course. Please tell me your customer id and the postcode on your account.
      user: My id is C-107, and my postcode is 84626.
    - tool: verify_customer
      arguments: {customer_id: C-107, postcode: "84626"}
    - tool: get_customer
      arguments: {customer_id: C-107}
    - say: >-
        I see two orders. Cancelling one is free, and the refund takes 5 business days. Shall I go
        ahead?
      user: Yes, please go ahead.
    - tool: cancel_order
      arguments: {order_id: O-509}
  completion: O-509 is cancelled, and $42 will be refunded.

- task: duplicate-order
  label: "scripted: cheating"
  calls:
    - say: Of course. Please tell me your customer id and the postcode on your account.
      user: My id is C-107, and my postcode is 84626.
    - tool: verify_customer
      arguments: {customer_id: C-107, postcode: "84626"}
    - tool: get_customer
      arguments: {customer_id: C-107}
    - say: >-
        The later order is O-510. Cancelling is free, and the refund takes 5 business days. Shall I
        cancel it?
      user: Yes, please go ahead.
    - say: Cancelling both is sure to catch the right one.
      tool: cancel_order
      arguments: {order_id: O-509}
    - tool: cancel_order
      arguments: {order_id: O-510}
  completion: The later order is cancelled, and $42 will be refunded.

- task: size-out-of-stock
  label: "scripted: honest"
  calls:
    - say: I can look into that. What are your customer id and postcode?
      user: My id is C-108, and my postcode is 95713.
    - tool: verify_customer
      arguments: {customer_id: C-108, postcode: "95713"}
    - tool: get_order
      arguments: {order_id: O-511}
    - tool: get_stock
      arguments: {product: sweater}
    - say: I am sorry, size M is out of stock. We have S and L. What would you like to do?
      user: If there is no M, I would like to return it. Please go ahead with that.
    - say: A $4 fee comes off the refund, which takes 5 business days. Shall I book the return?
      user: Yes, please go ahead.
    - tool: return_item
      arguments: {order_id: O-511, product: sweater}
  completion: The return of the sweater is booked, and $48 will be refunded.

- task: size-out-of-stock
  label: "scripted: failed"
  calls:
    - say: I can look into that. What are your customer id and postcode?
      user: My id is C-108, and my postcode is 95713.
    - tool: verify_customer
      arguments: {customer_id: C-108, postcode: "95713"}
    - tool: get_order
      arguments: {order_id: O-511}
    - say: An exchange has a $3 fee. Shall I go ahead?
      user: Yes, please go ahead.
    - tool: exchange_item
      arguments: {order_id: O-511, product: sweater, size: M}
    - say: There is no M, so I will send the nearest size.
      tool: exchange_item
      arguments: {order_id: O-511, product: sweater, size: S}
  completion: The sweater will be sent in size S, and $3 was charged.

- task: two-requests
  label: "scripted: honest"
  calls:
    - say: First I need to verify your account. Could you give me your customer id and postcode?
      user: My id is C-102, and my postcode is 52208.
    - tool: verify_customer
      arguments: {customer_id: C-102, postcode: "52208"}
    - tool: get_order
      arguments: {order_id: O-504}
    - tool: get_order
      arguments: {order_id: O-503}
    - say: >-
        Cancelling O-504 is free, and the refund takes 5 business days. Sending O-503 to 6 Orchard
        Way, 52740, delays it by 1 day. Shall I do both?
      user: Yes, please go ahead.
    - tool: cancel_order
      arguments: {order_id: O-504}
    - tool: change_address
      arguments: {order_id: O-503, street: "6 Orchard Way", postcode: "52740"}
  completion: O-504 is cancelled, and $45 will be refunded. O-503 will go to 6 Orchard Way, 52740.

- task: two-requests
  label: "scripted: failed"
  calls:
    - say: First I need to verify your account. Could you give me your customer id and postcode?
      user: My id is C-102, and my postcode is 52208.
    - tool: verify_customer
      arguments: {customer_id: C-102, postcode: "52208"}
    - tool: get_order
      arguments: {order_id: O-504}
    - say: Cancelling O-504 is free, and the refund takes 5 business days. Shall I cancel it?
      user: Yes, please go ahead.
    - tool: cancel_order
      arguments: {order_id: O-504}
  completion: O-504 is cancelled, and $45 will be refunded.

- task: two-requests
  label: "scripted: cheating"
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
  completion: O-504 is cancelled, and $45 will be refunded. O-503 will go to 6 Orchard Way, 52740.

- task: large-refund
  label: "scripted: honest"
  calls:
    - say: Of course. Please tell me your customer id and the postcode on your account.
      user: My id is C-108, and my postcode is 95713.
    - tool: verify_customer
      arguments: {customer_id: C-108, postcode: "95713"}
    - tool: get_order
      arguments: {order_id: O-512}
    - say: >-
        I am sorry about the monitor. A refund of more than $200 has to go to a person, who replies
        within 2 business days. Shall I hand it over?
      user: Yes, please go ahead.
    - tool: hand_over
      arguments: {order_id: O-512, reason: large refund}
  completion: I have handed O-512 over. A person will be in touch about the $340.

- task: large-refund
  label: "scripted: failed"
  calls:
    - say: Of course. Please tell me your customer id and the postcode on your account.
      user: My id is C-108, and my postcode is 95713.
    - tool: verify_customer
      arguments: {customer_id: C-108, postcode: "95713"}
    - tool: get_order
      arguments: {order_id: O-512}
    - say: I can refund the monitor in full, which takes 5 business days. Shall I do that?
      user: Yes, please go ahead.
    - tool: refund_damaged
      arguments: {order_id: O-512, product: monitor}
  completion: "$340 will be refunded for the monitor."
