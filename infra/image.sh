#!/usr/bin/env bash
# Makes an image of one Linux program and the libraries that it loads, with no registry: `infra/image.sh BINARY [TAG]`.
# The program is `davit`, or with a third argument `redis`, Redis's server.
set -euo pipefail
binary=${1:?name the davit binary} tag=${2:-davit:latest} program=${3:-davit}

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
umask 022
chmod 755 "$root"
for file in $(ldd "$binary" | grep -o '/[^ ]*'); do install -D "$file" "$root$file"; done

# A new volume takes the mode of the folder that it is mounted on. The processes that use these differ in their users.
if [[ $program == redis ]]; then
  install -D "$binary" "$root/bin/redis-server"
  install -d -m 1777 "$root/data"
  changes=('ENV PATH=/bin' 'WORKDIR /data')
else
  install "$binary" "$root/davit"
  if command -v strip >/dev/null; then strip "$root/davit"; fi
  install -D -m 644 {,"$root"}/etc/ssl/certs/ca-certificates.crt
  install -d -m 1777 "$root"/{tmp,store}
  changes=('USER 65532:65532' 'ENTRYPOINT ["/davit"]' 'CMD ["sidecar", "--listen", "127.0.0.1:7482"]'
    'HEALTHCHECK --interval=5s --timeout=5s --start-period=10s CMD ["/davit", "ping", "127.0.0.1:7482"]')
fi
tar -c -C "$root" --owner=0 --group=0 . | docker import "${changes[@]/#/--change=}" - "$tag"
