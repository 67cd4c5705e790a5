"""Writing in place, so that a change to an array costs what it changes.

A graph never overwrites anything: an update, a loop and a branch each begin with a copy of an
input, and change the copy. These passes make that copy needless, and then remove it.

- On the graph, `updates` makes what changes a table the last to read it. `selects`, `seams` and
  `halos` rewrite what would pass over a whole array for the sake of a part.
- In a region, `pieces` has a large window computed in its place.
- On instructions, `merging` gives a copy the buffer of its source, where `accesses` finds that
  nobody could tell. `carrying` does the same for the old and new values of a loop, and `commit` for
  variables. `arms` keeps one arm of a branch from spoiling that for the others, and `frames` takes
  out of a loop the copies that are left and never change.
"""
