"""Interactive annotation: proposals, clicks, active learning, label validation and training.

These modules are independent of any client. The subpackage ``monai_label`` adapts them to MONAI Label.
"""
