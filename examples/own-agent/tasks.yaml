- id: sort
  prompt: Sort the lines of names.txt into result.txt.
  files: {names.txt: "pear\napple\nfig\n"}
  hidden_files: {expected.txt: "apple\nfig\npear\n"}
  reference: {script: sort names.txt >result.txt}

- id: count
  prompt: Write the number of lines in app.log that hold ERROR to result.txt.
  files: {app.log: "INFO start\nERROR disk\nINFO retry\nERROR disk\n"}
  hidden_files: {expected.txt: "2\n"}
  reference: {script: grep -c ERROR app.log >result.txt}

- id: largest
  prompt: Write the largest number in sizes.txt to result.txt.
  files: {sizes.txt: "9\n120\n35\n"}
  hidden_files: {expected.txt: "120\n"}
  reference: {script: sort -n sizes.txt | tail -n 1 >result.txt}
