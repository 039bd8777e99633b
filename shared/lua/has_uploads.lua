-- Whether an upload is being written into a sandbox.
-- In:  ref
-- Out: true or false

return reply(PendingVolumes.has_uploads(args.ref))
