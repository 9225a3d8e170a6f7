"""Reads plans in a planner's own notation, in two passes, and writes them back.

1. The steps. `lines` reads text, `objects` and `steps` read objects, and `elements` turns XML into objects. Each step
   becomes a draft with a `PlanEntry` for its names, its number and its links.
2. The references. `marks` finds where one may stand, and `references` finds its step and rates it. `linking` rewrites
   it as `$label.key$`, and `feeding` adds the key that its parameter takes.

`writing` puts the repaired calls back into the plan's notation.
"""
