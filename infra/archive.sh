#!/usr/bin/env bash
# Packs a binary with the manual and the examples, and prints the archive's path: `infra/archive.sh BINARY FOLDER`.
set -euo pipefail
binary=$(realpath "${1:?name the davit binary}") folder=$(realpath "${2:?name a folder for the archive}")
cd "$(dirname "$0")/.."

name=$("$binary" --version | tr ' ' -)-$(uname -sm | tr 'A-Z ' 'a-z-')
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/$name/examples"
install -s "$binary" "$stage/$name/davit"
cp -R README.md LICENSE-* docs "$stage/$name"
cp -R examples/*.yaml examples/e2b "$stage/$name/examples"
tar -c -C "$stage" "$name" | gzip -1 >"$folder/$name.tar.gz"
echo "$folder/$name.tar.gz"
