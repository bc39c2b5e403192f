format: 1
name: Order emails
description: >-
  Turn a customer's short message into a JSON order, scored field by field.
  The messages were written by a model, and the recorded attempts are scripted.
tasks:
  file: tasks.jsonl
  prompt: "{{ message }}"
  target: "{{ order }}"
  reference: {completion: "{{ order }}"}
  split: "{{ split }}"
harness:
  system: |
    Extract the order from the message. Reply with one JSON object and nothing else:
    {"business": text, "city": text or null, "deliver_by": "YYYY-MM-DD" or null,
     "items": [{"name": text in the singular, "quantity": number}]}
    Use null for what the message does not say. The year is 2027.
reward:
  parts:
    - name: shape
      role: gate
      grader:
        type: json_schema
        keys:
          - {name: business}
          - {name: city, presence: may be null}
          - {name: deliver_by, presence: may be null}
          - {name: items, type: array}
    - name: fields
      grader:
        type: json_fields
        score: f1
        fields:
          - {path: items.name, compare: similar}
          - {path: items.quantity, compare: number, weight: 2}
    - {name: json only, weight: 0.1, only_if: fields, grader: {type: json_schema, json_only: true}}
