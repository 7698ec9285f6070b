"""The normal hierarchy: y = x'b + an effect at each nested level + noise.

Given the sds, all else is normal, and is integrated out by least squares on triangular factors.
`sums` reduces rows to groups, `tree` carries the groups up through the levels, `model` adds the
priors, `integration` integrates over the sds, and `posterior` carries the result down to any group.
"""
