# `image.sh` gathers `root`: the binary, the libraries that it loads, and certificate authorities.
FROM scratch
COPY --chown=0:0 root/ /
COPY --chown=65532:65532 spool/ /tmp/
USER 65532:65532
HEALTHCHECK --interval=5s --timeout=5s --start-period=10s CMD ["/davit", "ping", "127.0.0.1:7482"]
ENTRYPOINT ["/davit"]
CMD ["sidecar", "--listen", "127.0.0.1:7482"]
