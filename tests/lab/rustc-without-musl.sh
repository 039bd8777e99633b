#!/bin/sh
# A rustc that seems to have no musl target, as on a machine where only Rust has been installed.
case "$*" in
  *target-libdir*musl*) echo /nonexistent/lib ;;
  *) exec rustc "$@" ;;
esac
