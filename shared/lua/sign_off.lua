-- Takes a sidecar that is exiting off the list of live ones.
-- In:  sidecar

call('ZREM', key('sidecars'), args.sidecar)
return reply()
