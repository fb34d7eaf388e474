# For the chart: each L3 serves up to three cache claims, from six of its ways.
config:
  cacheClaimWays: 6
  cacheClaimGroups: 3
