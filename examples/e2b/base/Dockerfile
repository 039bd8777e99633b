# What programs written for E2B expect of the template `base`: bash, Python, Node.js, git, and a `user` who has sudo.
ARG IMAGE=debian:bookworm-slim
FROM $IMAGE

ARG PACKAGES="build-essential ca-certificates curl git iproute2 nodejs npm procps python3 python3-dev python3-pip python3-venv sudo"
RUN dpkg --status $PACKAGES >/dev/null 2>&1 || { \
      apt-get update \
      && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $PACKAGES \
      && rm -rf /var/lib/apt/lists/*; }

# Programs run `python` and a plain `pip install`, and Debian allows neither by default.
RUN ln -s /usr/bin/python3 /usr/local/bin/python \
 && printf '[global]\nbreak-system-packages = true\n' >/etc/pip.conf

RUN useradd --create-home --shell /bin/bash user \
 && echo 'user ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/user

ENV LANG=C.UTF-8
USER user
WORKDIR /home/user
CMD ["sleep", "infinity"]
