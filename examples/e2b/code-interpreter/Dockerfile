# The template for `e2b-code-interpreter`: Jupyter's kernel with the usual libraries, behind `server.py`.
ARG IMAGE=debian:bookworm-slim
FROM $IMAGE

ARG PACKAGES="ca-certificates curl git procps python3 python3-pip sudo"
RUN dpkg --status $PACKAGES >/dev/null 2>&1 || { \
      apt-get update \
      && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $PACKAGES \
      && rm -rf /var/lib/apt/lists/*; }
RUN ln -s /usr/bin/python3 /usr/local/bin/python \
 && printf '[global]\nbreak-system-packages = true\n' >/etc/pip.conf

# Such as `--index-url URL`, for a mirror.
ARG PIP_OPTIONS=
COPY requirements.txt server.py kernel.py charts.py /opt/interpreter/
RUN pip install --no-cache-dir --root-user-action ignore $PIP_OPTIONS --requirement /opt/interpreter/requirements.txt

RUN useradd --create-home --shell /bin/bash user \
 && echo 'user ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/user

ENV LANG=C.UTF-8
USER user
WORKDIR /home/user
# Matplotlib's list of fonts is made now, so that no first chart waits for it.
RUN python -c 'import matplotlib.pyplot'
CMD ["python", "/opt/interpreter/server.py"]
