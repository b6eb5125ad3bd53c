# Merged with ../topology.yaml by make demo-monitor.
version: 1

schedules:
  flush-caches: {every: 15s, task: cache.flush}
  nightly-sales: {cron: "0 3 * * *", timezone: Europe/Paris, task: report.sales, kwargs: {region: eu}}
