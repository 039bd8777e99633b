#!/usr/bin/env bash
# Builds the image of a sidecar or a gateway from a Linux binary: `infra/image.sh BINARY [TAG]`.
set -euo pipefail
binary=${1:?name the davit binary} tag=${2:-davit:latest}

context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
umask 022
mkdir -p "$context"/{root,spool}
install --strip "$binary" "$context/root/davit"
for file in $(ldd "$binary" | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt; do
  install -D "$file" "$context/root$file"
done
cp "$(dirname "$0")/Dockerfile" "$context"
docker build --quiet --tag "$tag" "$context"
