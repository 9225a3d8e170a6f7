"""How well one name or value stands for another. Pure measures, with no decisions in them."""
