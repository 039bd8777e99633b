#!/usr/bin/env bash
# A lab machine has no systemd. This script does for Docker's service what the bootstrap asks of `systemctl`.
set -eu
case $* in
  daemon-reload) ;;
  'enable docker') touch /var/lib/docker-enabled ;;
  'restart docker')
    if [[ -e /run/docker.pid ]]; then
      kill "$(cat /run/docker.pid)"
      while [[ -e /run/docker.pid ]]; do sleep 0.05; done
    fi
    setsid sh /run/start-docker >>/run/docker.log 2>&1 &
    for _ in {1..1200}; do
      curl -fs --unix-socket /run/docker.sock http://docker/_ping >/dev/null && break
      kill -0 $!
      sleep 0.05
    done
    sed -n 's/^ExecStartPost=//p' /etc/systemd/system/docker.service.d/*.conf | sh -e
    ;;
  *) echo "systemctl: $* is not known here" >&2 && exit 1 ;;
esac
