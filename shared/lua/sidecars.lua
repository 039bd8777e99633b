-- The live sidecars, and the store and key that snapshots were last taken with.
-- In:  sidecar_silence_ms, snapshot_settings (if given, recorded in place of the stored settings)
-- Out: {sidecars (their descriptions), snapshot_settings}

if args.snapshot_settings then call('HSET', META, 'snapshot_settings', args.snapshot_settings) end
return reply({
  sidecars = unless_empty(call('ZRANGEBYSCORE', key('sidecars'), now - args.sidecar_silence_ms, '+inf')),
  snapshot_settings = call('HGET', META, 'snapshot_settings') or nil,
})
