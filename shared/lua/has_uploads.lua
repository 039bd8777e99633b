-- Whether an upload is being written into a sandbox.
-- In:  ref

return reply(PendingVolumes.has_uploads(args.ref))
