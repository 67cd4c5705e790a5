"""Writing in place, so that a change to an array costs what it changes.

A graph never overwrites anything: an update, a loop and a branch each begin with a copy of an
input, and change the copy. These passes make that copy needless, and then remove it.

- `updates` arranges a graph so that what changes a table is the last to read it.
- `merging` gives a copy the buffer of its source, where `accesses` finds that nobody could tell.
- `carrying` does the same for the old and new values of a loop, and `commit` for variables.
"""
