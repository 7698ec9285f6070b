"""The normal hierarchy: y = x'b + an effect at each nested level + noise.

Given the sds, all else is normal, and is integrated out by least squares on triangular factors.
`sums` reduces rows to groups, `tree` carries the groups up through the levels, `model` adds the
priors, and `posterior` carries what was learnt back down to any group.
"""
