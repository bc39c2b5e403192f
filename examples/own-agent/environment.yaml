format: 1
name: Shell chores
description: Small jobs with files, for trying an agent that has its own loop. A model wrote them.
tasks: {file: tasks.yaml}
reward:
  parts:
    - name: done
      grader: {type: command, run: cmp result.txt expected.txt}
