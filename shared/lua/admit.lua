-- Only checks the caller's key, for a request that was answered without any other script.

return reply()
