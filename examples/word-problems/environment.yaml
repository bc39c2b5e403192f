format: 1
name: Word problems
description: >-
  Short arithmetic stories, with a bonus for brevity that counts only when the answer is right.
  The tasks were written by a model, and the recorded attempts are scripted.
tasks:
  file: tasks.jsonl
  prompt: "{{ question }}"
  target: "{{ answer }}"
  reference: {completion: "{{ working }}\nA: {{ answer }}"}
  split: "{{ split }}"
  tags: "{{ topic }}"
harness:
  system: 'Solve the problem. End with a line "A: <number>".'
reward:
  parts:
    - {name: format, role: gate, grader: {type: regex, pattern: '(?m)^A: '}}
    - {name: correct, grader: {type: number, extract: {after: "A:"}}}
    - name: brevity
      weight: 0.1
      only_if: correct
      grader: {type: length, unit: chars, full_until: 100, zero_at: 600}
