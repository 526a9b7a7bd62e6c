"""R(Det)²: a soft decision tree as a detector's head, learned by randomized routing.

Equation numbers are those of Li and Wang, CVPR 2022. The tree takes features and knows nothing of where they came from.

B images   N features an image (RoIs or queries)   J leaves   F feature width
C classes, the background last   K boxes a feature: one for each object class, or one for all
"""
