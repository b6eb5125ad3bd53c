queues:
  a:
    prefetch: 1
   ttl: 1s
