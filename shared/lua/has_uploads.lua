-- Whether an upload is being written into a sandbox.
-- In:  ref

return reply(Cargo.has_uploads(args.ref))
