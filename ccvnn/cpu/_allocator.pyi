recycler: object
