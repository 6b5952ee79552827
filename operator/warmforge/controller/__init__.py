"""The operator: it watches the cluster, plans, carries out the plan and reports. The only importer of kopf.

`main` builds the parts and connects them, and `loop` is one round of work. Start with those two.
"""
