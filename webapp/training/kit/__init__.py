"""The files that trainers are handed. They import nothing of ours."""
