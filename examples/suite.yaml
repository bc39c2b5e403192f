format: 1
name: Examples
description: The bundled environments as one mixture. Their recorded attempts are scripted.
environments:
  - path: order-emails
  - path: word-problems
    weight: 2
  - path: bug-fixing
    weight: 2
  - path: support-desk
  - path: guess-the-number
