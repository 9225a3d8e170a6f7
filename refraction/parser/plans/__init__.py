"""Plans in a planner's own notation. They are read in two passes.

1. The steps: `lines` and `squares` for text; `objects`, `nodes` and `graph` for objects, and `elements` for XML. Each
   step becomes a draft, with an `PlanEntry` of `notation` for its names, its number and its links. `made_up` finds
   steps whose tools do not exist, and `answers` tells a plan from JSON that only speaks of actions.
2. The references, in `linking`: `marks` finds where one may stand, `pointers` takes it apart, `targets` finds its step,
   `confidence` weighs it alone, `sightings` weighs it beside the others, and `counting` settles 0 or 1. `labels` names
   its step, `feeding` gives it the key that its parameter takes, and `spelling` remembers how it was written.

`shapes` knows a reference by its marks alone. The checker uses it too, to hold those that were not read here.
"""
