format: 1
name: Guess the number
description: >-
  A game written as a Python class with reset and step, and a small cost for each guess. The tasks
  were written by a model, and the recorded attempts are scripted.
tasks: {file: tasks.jsonl}
harness:
  env: {file: game.py, class: Guess}
  max_turns: 8
reward:
  parts:
    - name: found
      grader: {type: env, key: found, between: [0, 1]}
    - name: guesses
      weight: -0.02
      only_if: found
      grader: {type: env, key: guesses, between: [0, 8]}
