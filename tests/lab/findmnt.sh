#!/bin/sh
# A lab machine's kernel may have no XFS quotas. So it plays a machine that has them already, and makes no disk for Docker.
case $* in
  *' /var/lib/docker') echo rw,prjquota ;;
  *) exec /usr/bin/findmnt "$@" ;;
esac
