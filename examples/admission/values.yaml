admission:
  pinPods: true
  uncoveredClaims: deny
  claimQuotas: true
