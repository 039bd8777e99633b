# Written by generate.py. Do not edit.
