queues:
  a:
	prefetch: 1
