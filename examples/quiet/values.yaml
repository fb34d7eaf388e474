# For the chart. Claims may also ask for the performance governor, and for any wake-up latency.
config:
  quietCPUs: true
  reservedCPUs: "0"
  allowedGovernors: performance
  minWakeLatency: 0us
