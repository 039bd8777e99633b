#!/usr/bin/env bash
# Builds the Worker into edge/build. wrangler runs this script, through `wasm.sh`.
set -euo pipefail
worker-build edge --profile worker
[[ -n ${WASM_OPT_BIN:-} ]] || exit 0
features=(--enable-{mutable-globals,sign-ext,nontrapping-float-to-int,bulk-memory,multivalue,reference-types,exception-handling})
# Sorting by name puts similar functions near enough for gzip to see the likeness. The names are then stripped, since
# they are a ninth of the upload.
passes=(--duplicate-function-elimination --reorder-functions-by-name --strip-debug)
"$WASM_OPT_BIN" "${features[@]}" "${passes[@]}" edge/build/index_bg.wasm --output edge/build/index_bg.wasm
